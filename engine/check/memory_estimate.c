/* Counts memory in place of a device. */
#include "engine/check/memory_estimate.h"

#include "kernels/cuda/host/sizes.h"
#include "runtime/heap.h"
#include "runtime/integer.h"

#define DRIVER_BYTES (UINT64_C(512) << 20) /* which leaves NCCL enough for two ranks */
#define NCCL_RANK_BYTES (UINT64_C(256) << 20)

enum {
    NCCL_MOST_LOCAL_RANKS = 8, /* on one NVSwitch board */
};

/* NCCL keeps buffers for each peer that it reaches directly. */
uint64_t estimate_nccl_bytes(const struct rank_config *config)
{
    if (config->transport == TRANSPORT_HOST || config->ranks <= 2)
        return 0;
    return (MIN(config->ranks, NCCL_MOST_LOCAL_RANKS) - 2) * NCCL_RANK_BYTES;
}

uint64_t estimate_driver_bytes(const struct rank_config *config)
{
    return DRIVER_BYTES + estimate_nccl_bytes(config);
}

static struct device_memory estimate_memory(struct device *device)
{
    return OWNER_OF(device, struct memory_estimate, device)->memory;
}

static bool estimate_load(struct device *device, weight_id id, const struct weight_source *source,
                          struct error *error)
{
    (void)id, (void)source, (void)error;
    struct memory_estimate *estimate = OWNER_OF(device, struct memory_estimate, device);
    estimate->memory.free_bytes -= MIN(estimate->memory.free_bytes, estimate->unloaded_bytes);
    estimate->memory.used_bytes += estimate->unloaded_bytes;
    estimate->unloaded_bytes = 0;
    return true;
}

static const struct device_ops estimate_ops = {.memory = estimate_memory,
                                               .weight_load = estimate_load};

struct memory_estimate estimate_from_device(struct device *device)
{
    struct memory_estimate estimate = {{&estimate_ops, .info = device->info},
                                       .memory = device->ops->memory(device)};
    estimate.device.info.reads_no_weights = true;
    return estimate;
}

void estimate_resize(struct memory_estimate *estimate, uint64_t total_bytes, uint64_t taken_bytes)
{
    struct device_memory *memory = &estimate->memory;
    memory->total_bytes = total_bytes;
    memory->free_bytes = total_bytes - MIN(total_bytes, taken_bytes + memory->used_bytes);
}

bool estimate_from_program(struct memory_estimate *estimate, const struct device_config *config,
                           struct error *error)
{
    struct device_info info = {.dtype = config->dtype,
                               .reads_no_weights = true,
                               .kv_token_bytes = kv_token_bytes(config, config->dtype)};
    *estimate = (struct memory_estimate){.device = {&estimate_ops, .info = info}};
    return gpu_estimate_used_bytes(config, &estimate->memory.used_bytes, error);
}
