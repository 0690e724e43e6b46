/* One allocation on the GPU for all blocks, and one in pinned memory for swap. */
#include "kernels/cuda/host/kv_pool.h"

bool kv_pool_allocate(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks, struct error *error)
{
    struct kv_pool *pool = &gpu->kv_pool;
    pool->layout = kv_layout(&gpu->config, gpu->device.info.dtype);
    pool->block_bytes = pool->layout.cell_bytes * gpu->config.limits.block_size;
    uint64_t bytes = pool->block_bytes * pool->layout.planes;
    pool->plane_bytes = pool->block_bytes * blocks;
    pool->blocks = context_allocate(&gpu->context, MEMORY_GPU, blocks * bytes, "the KV pool",
                                    "Ask for a smaller pool, or lower --memory-fraction", error);
    /* Swap copies whole blocks, including positions that were never written. */
    if (pool->blocks)
        cudaMemsetAsync(pool->blocks, 0, blocks * bytes, gpu->context.stream.handle);
    if (!pool->blocks || swap_blocks == 0)
        return pool->blocks;
    pool->swap = context_allocate(&gpu->context, MEMORY_PINNED, swap_blocks * bytes, "swap",
                                  "Ask for less swap", error);
    return pool->swap;
}
