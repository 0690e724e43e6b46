/* The module's entry points. They open a GPU, pick its dtype and kernels, and implement device_ops.
 * Each one enters the context, and leaves it before returning. */
#include "kernels/cuda/host/gpu.h"

#include <stdio.h>
#include <string.h>

#include "kernels/cuda/forward/attention.h"
#include "kernels/cuda/forward/forward.h"
#include "kernels/cuda/host/capability.h"
#include "kernels/cuda/host/ceilings.h"
#include "kernels/cuda/host/kv_pool.h"
#include "kernels/cuda/host/step_queue.h"
#include "kernels/cuda/host/workspace.h"
#include "kernels/cuda/module.h"
#include "kernels/cuda/weights/weight.h"
#include "runtime/integer.h"

enum {
    POLL_INTERVAL_NS = 100 * 1000,
};

static const struct device_ops gpu_ops;

static bool driver_check(struct error *error)
{
    int version = 0;
    cuDriverGetVersion(&version);
    if (version / 1000 >= CUDART_VERSION / 1000)
        return true;
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the NVIDIA driver supports CUDA %d.%d, but Troupe was built with CUDA %d. "
                     "Update the driver or build with an older toolkit",
                     version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
}

static bool pci_address(int ordinal, char *address, int size)
{
    CUdevice device;
    return cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
           cuDeviceGetPCIBusId(address, size, device) == CUDA_SUCCESS;
}

static bool kernels_refuse(const struct gpu *gpu, const struct cudaDeviceProp *properties,
                           cudaError_t status, struct error *error)
{
    struct error cause;
    capability_explain(10 * properties->major + properties->minor, CUDART_VERSION / 1000, &cause);
    return error_set(error, cause.status,
                     "GPU %d (%s) cannot run Troupe's kernels (%s): %s, or use --devices cpu",
                     gpu->config.ordinal, properties->name, cudaGetErrorName(status),
                     cause.message);
}

static bool kernels_choose(struct gpu *gpu, const struct cudaDeviceProp *properties,
                           struct error *error)
{
    const struct device_config *config = &gpu->config;
    struct stream *stream = &gpu->context.stream;
    bool is_portable = strcmp(config->kernels, "portable") == 0;
    bool is_auto = strcmp(config->kernels, "auto") == 0;
    if (!is_auto && !is_portable && strcmp(config->kernels, "own") != 0)
        return error_invalid(
            error, "kernels",
            "kernels is \"%s\", but on a GPU it must be \"auto\", \"own\" or \"portable\"",
            config->kernels);
    int architecture;
    cudaError_t status = kernels_architecture(&architecture);
    if (status != cudaSuccess)
        return kernels_refuse(gpu, properties, status, error);

    bool has_tensor_cores = architecture >= FIRST_WITH_TENSOR_CORES;
    stream->multiprocessors = properties->multiProcessorCount;
    stream->shared_bytes = properties->sharedMemPerBlockOptin;
    stream->dtype = capability_dtype(architecture, config);
    stream->uses_tensor_cores = has_tensor_cores && !is_portable && stream->dtype != DTYPE_FLOAT32;
    gpu->gemm_dispatch.uses_cublaslt = stream->uses_tensor_cores && is_auto;
    stream->uses_pdl = architecture >= FIRST_WITH_PDL && !is_portable;
    stream->is_hopper = attention_wide_exists();
    return true;
}

static void info_fill(struct gpu *gpu, const struct cudaDeviceProp *properties)
{
    const struct stream *stream = &gpu->context.stream;
    struct device_info *info = &gpu->device.info;
    snprintf(info->name, sizeof info->name, "GPU %d (%.100s)", gpu->config.ordinal,
             properties->name);
    snprintf(info->kind, sizeof info->kind, "a GPU of capability %u.%u", (uint8_t)properties->major,
             (uint8_t)properties->minor);
    info->dtype = stream->dtype;
    uint64_t uuid[2];
    memcpy(uuid, properties->uuid.bytes, sizeof uuid);
    info->identity = uuid[0] ^ uuid[1];
    info->poll_interval_ns = POLL_INTERVAL_NS;
    double tensor_flops_per_s = properties->major == 8 ? 1.5e12 : 4.5e12;
    info->flops_per_s =
        properties->multiProcessorCount * (stream->uses_tensor_cores ? tensor_flops_per_s : 5e10);
    info->swap_bytes_per_s = 2e10;
}

static bool gpu_describe(struct gpu *gpu, struct error *error)
{
    struct cudaDeviceProp properties;
    if (!cuda_check(cudaGetDeviceProperties(&properties, gpu->config.ordinal), "describing itself",
                    error) ||
        !kernels_choose(gpu, &properties, error))
        return false;
    info_fill(gpu, &properties);
    return true;
}

static bool gpu_enter(struct gpu *gpu, struct error *error)
{
    if (!exit_guard_enter(&gpu->guard))
        return error_set(error, TROUPE_DEVICE,
                         "the process is exiting, and CUDA with it. To finish requests, close the "
                         "engine before exit");
    context_enter(&gpu->context);
    return true;
}

static void gpu_leave(struct gpu *gpu)
{
    context_leave(&gpu->context);
    exit_guard_leave(&gpu->guard);
}

static void gpu_close(struct device *device)
{
    struct gpu *gpu = gpu_of(device);
    if (!exit_guard_enter(&gpu->guard))
        return;
    if (gpu->context.stream.handle) {
        context_enter(&gpu->context);
        step_queue_drain(gpu);
        group_disconnect(&gpu->group);
        workspace_release(gpu);
        gemm_dispatch_close(&gpu->gemm_dispatch);
        context_leave(&gpu->context);
    }
    context_close(&gpu->context);
    exit_guard_leave(&gpu->guard);
    exit_guard_remove(&gpu->guard);
    arena_free(&gpu->context.arena);
}

/* Returns a GPU whose kernels are chosen, and which has allocated no GPU memory yet. */
static struct gpu *gpu_new(const struct device_config *config, struct error *error)
{
    struct arena arena = {.allocator = config->allocator};
    struct gpu *gpu = arena_new(&arena, 1, sizeof *gpu);
    if (!gpu) {
        (void)error_no_memory(error);
        return NULL;
    }
    gpu->device.ops = &gpu_ops;
    gpu->config = *config;
    gpu->context.arena = arena;
    gpu->gemm_dispatch = (struct gemm_dispatch){.context = &gpu->context, .log = &gpu->config.log};

    bool opened = context_open(&gpu->context, config->ordinal, error);
    if (opened) {
        context_enter(&gpu->context);
        opened = gpu_describe(gpu, error);
        context_leave(&gpu->context);
        exit_guard_arm(&gpu->guard);
    }
    if (opened)
        return gpu;
    gpu_close(&gpu->device);
    return NULL;
}

static struct device *gpu_open(const struct device_config *config, struct error *error)
{
    struct gpu *gpu = gpu_new(config, error);
    if (!gpu)
        return NULL;
    if (!gpu_enter(gpu, error))
        return NULL;
    forward_attention_prepare(gpu);
    gpu->device.info.kv_token_bytes = kv_token_bytes(config, gpu->device.info.dtype);
    bool opened = forward_prepare(gpu, error) && workspace_reserve(gpu, error);
    gpu_leave(gpu);
    if (opened)
        return &gpu->device;
    gpu_close(&gpu->device);
    return NULL;
}

static bool gpu_ceilings_measure(const struct device_config *config,
                                 struct device_ceilings *ceilings, struct error *error)
{
    struct gpu *gpu = gpu_new(config, error);
    if (!gpu || !gpu_enter(gpu, error))
        return false;
    bool measured = ceilings_time(gpu, ceilings, error);
    gpu_leave(gpu);
    gpu_close(&gpu->device);
    return measured;
}

static struct device_memory gpu_memory(struct device *device)
{
    struct gpu *gpu = gpu_of(device);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (!gpu_enter(gpu, &(struct error){0}))
        return (struct device_memory){0};
    cudaMemGetInfo(&free_bytes, &total_bytes);
    gpu_leave(gpu);
    uint64_t reserve_bytes = step_queue_reserve_bytes(gpu);
    return (struct device_memory){
        .total_bytes = total_bytes,
        .free_bytes = free_bytes - MIN(free_bytes, reserve_bytes),
        .used_bytes = gpu->context.used_bytes + reserve_bytes,
    };
}

static bool gpu_weight_load(struct device *device, weight_id id, const struct weight_source *source,
                            struct error *error)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, error))
        return false;
    bool loaded = weight_upload(gpu, &gpu->weights[id], source, error);
    gpu_leave(gpu);
    return loaded;
}

static bool gpu_kv_allocate(struct device *device, uint32_t blocks, uint32_t swap_blocks,
                            struct error *error)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, error))
        return false;
    bool allocated = kv_pool_allocate(gpu, blocks, swap_blocks, error);
    gpu_leave(gpu);
    return allocated;
}

static bool gpu_warm_up(struct device *device, struct error *error)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, error))
        return false;
    /* An abort of NCCL can break a graph's capture, which is then no fault of this GPU. */
    bool warm = step_queue_warm_up(gpu, error) || group_is_lost(&gpu->group);
    exit_guard_arm(&gpu->guard); /* libraries add exit handlers at first use */
    gpu_leave(gpu);
    return warm;
}

static void gpu_connect(struct device *device)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, &(struct error){0}))
        return;
    group_connect(&gpu->group);
    gpu_leave(gpu);
}

static void gpu_disconnect(struct device *device)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, &(struct error){0}))
        return;
    step_queue_drain(gpu);
    group_disconnect(&gpu->group);
    gpu_leave(gpu);
}

static bool gpu_all_reduce(struct device *device, float *values, size_t count, struct error *error)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, error))
        return false;
    /* The first value is the embedding, which every group all-reduces, and so is large enough. */
    group_all_reduce_values(&gpu->group, values, count, gpu->values[0]);
    bool reduced = context_synchronize(&gpu->context, "testing an all-reduce", error);
    gpu_leave(gpu);
    return reduced;
}

static void gpu_launch(struct device *device, const struct plan *plan, struct plan_result *results)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, &(struct error){0}))
        return;
    step_queue_launch(gpu, plan, results);
    gpu_leave(gpu);
}

static enum device_poll gpu_poll(struct device *device, struct error *error)
{
    struct gpu *gpu = gpu_of(device);
    if (!gpu_enter(gpu, error))
        return DEVICE_FAILED;
    enum device_poll state = step_queue_poll(gpu, error);
    gpu_leave(gpu);
    return state;
}

static const struct device_ops gpu_ops = {
    .open = gpu_open,
    .ceilings_measure = gpu_ceilings_measure,
    .close = gpu_close,
    .memory = gpu_memory,
    .weight_load = gpu_weight_load,
    .kv_allocate = gpu_kv_allocate,
    .warm_up = gpu_warm_up,
    .connect = gpu_connect,
    .disconnect = gpu_disconnect,
    .all_reduce = gpu_all_reduce,
    .launch = gpu_launch,
    .poll = gpu_poll,
};

TROUPE_API const struct cuda_module troupe_cuda_module = {
    .interface = TROUPE_INTERFACE,
    .driver_check = driver_check,
    .pci_address = pci_address,
    .nccl_version = nccl_version,
    .ops = &gpu_ops,
};
