/* The memory estimate's books, and the estimate of a GPU's workspace. */
#include "engine/check/memory_estimate.h"

#include "kernels/cuda/host/reserve.h"
#include "kernels/cuda/step.h"
#include "runtime/heap.h"

#define DRIVER_BYTES (UINT64_C(512) << 20) /* which leaves NCCL enough for two ranks */
#define NCCL_RANK_BYTES (UINT64_C(256) << 20)

enum {
    NCCL_MOST_LOCAL_RANKS = 8, /* on one NVSwitch board */
};

/* NCCL keeps buffers for each peer that it reaches directly. */
uint64_t memory_estimate_nccl_bytes(const struct rank_config *rank_config)
{
    if (rank_config->transport == TRANSPORT_HOST || rank_config->ranks <= 2)
        return 0;
    return (MIN(rank_config->ranks, NCCL_MOST_LOCAL_RANKS) - 2) * NCCL_RANK_BYTES;
}

uint64_t memory_estimate_driver_bytes(const struct rank_config *rank_config)
{
    return DRIVER_BYTES + memory_estimate_nccl_bytes(rank_config);
}

static struct device_memory memory_estimate_memory(struct device *device)
{
    return OWNER_OF(device, struct memory_estimate, device)->memory;
}

static const struct weight *
memory_estimate_load(struct device *device, const struct weight_source *source, struct error *error)
{
    (void)error;
    struct memory_estimate *memory_estimate = OWNER_OF(device, struct memory_estimate, device);
    memory_estimate->memory.free_bytes -=
        MIN(memory_estimate->memory.free_bytes, memory_estimate->unloaded_bytes);
    memory_estimate->memory.used_bytes += memory_estimate->unloaded_bytes;
    memory_estimate->unloaded_bytes = 0;
    return (const struct weight *)source; /* anything but NULL, as no step will read it */
}

static const struct device_ops memory_estimate_ops = {.memory = memory_estimate_memory,
                                                      .weight_load = memory_estimate_load};

struct memory_estimate memory_estimate_copy(struct device *device)
{
    struct memory_estimate memory_estimate = {{&memory_estimate_ops, device->info},
                                              .memory = device->ops->memory(device)};
    memory_estimate.device.info.reads_no_weights = true;
    return memory_estimate;
}

void memory_estimate_resize(struct memory_estimate *memory_estimate, uint64_t total_bytes,
                            uint64_t taken_bytes)
{
    struct device_memory *memory = &memory_estimate->memory;
    memory->total_bytes = total_bytes;
    memory->free_bytes = total_bytes - MIN(total_bytes, taken_bytes + memory->used_bytes);
}

/* The large terms of workspace_reserve, with attention's partial results at their most. */
static uint64_t gpu_workspace_bytes(const struct device_shape *shape,
                                    const struct device_limits *limits, enum dtype dtype)
{
    uint64_t hidden = shape->hidden;
    uint64_t mlp = shape->mlp;
    uint64_t query = (uint64_t)shape->heads * shape->head_size;
    uint64_t qkv = query + 2 * (uint64_t)shape->kv_heads * shape->head_size;
    uint64_t row_bytes = (hidden + shape->head_size) * sizeof(float) +
                         (hidden + MAX(qkv, 2 * mlp) + 2 * query + mlp) * dtype_bytes(dtype);
    uint64_t partial_bytes = sizeof(float) * shape->heads * (shape->head_size + PARTIAL_EXTRAS);
    uint64_t token_bytes =
        limits->max_samples * sizeof(float) + limits->max_batch * sizeof(uint32_t);
    return limits->step_tokens * row_bytes + MAX_PARTIALS * partial_bytes +
           shape->vocabulary * token_bytes + limits->max_samples * hidden * sizeof(float) +
           limits->max_biases * sizeof(troupe_logit_bias) +
           sizeof(uint32_t) * limits->max_batch * limits->mask_words +
           upload_buffer_bytes(hidden, mlp);
}

struct memory_estimate memory_estimate_estimate_gpu(const struct device_shape *shape,
                                                    const struct rank_config *rank_config)
{
    const struct device_limits *limits = &rank_config->limits;
    enum dtype dtype = rank_config->dtype;
    return (struct memory_estimate){
        .device = {&memory_estimate_ops,
                   {.dtype = dtype,
                    .reads_no_weights = true,
                    .kv_token_bytes = kv_token_bytes(shape, dtype, rank_config->kv_is_fp8)}},
        .memory.used_bytes = gpu_workspace_bytes(shape, limits, dtype) +
                             parts_bytes(shape, limits, rank_config->ranks) +
                             driver_reserve_bytes(graphs_needed(limits), shape->layers),
    };
}
