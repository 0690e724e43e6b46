/* Copies the inputs of experts to their grouped rows, for a GEMM that cannot find them itself. */
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/gemm/epilogue.cuh"

constexpr int THREADS = 256;

/* A warp takes one pick. */
template <typename T>
static __global__ void __launch_bounds__(THREADS) expert_gather_kernel(expert_gather g)
{
    kernel_begin();
    uint32_t index = (blockIdx.x * THREADS + threadIdx.x) / WARP;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t expert = index < g.pick_count ? g.routes.experts[index] : NO_EXPERT;
    if (expert == NO_EXPERT)
        return;
    size_t place = g.routes.places[index];
    const T *source = static_cast<const T *>(g.source) +
                      (g.row_picks ? index / g.row_picks : place) * g.source_width;
    T *target = static_cast<T *>(g.target) + place * g.target_width;
    if (g.order) {
        const int32_t *order = of_expert(g.order, g.groups, expert);
        for (uint32_t input = lane; input < g.target_width; input += WARP)
            target[input] = order[input] == NO_COLUMN ? 0 : source[order[input]];
        return;
    }
    constexpr int AT_ONCE = 4;
    uint32_t packs = g.target_width * sizeof(T) / sizeof(uint4);
    for (uint32_t first = lane; first < packs; first += AT_ONCE * WARP) {
        uint4 loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            loaded[i] = reinterpret_cast<const uint4 *>(source)[min(first + i * WARP, packs - 1)];
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i * WARP < packs; i++)
            reinterpret_cast<uint4 *>(target)[first + i * WARP] = loaded[i];
    }
}

void expert_gather_launch(const stream *stream, expert_gather gather)
{
    launch(stream,
           stream->dtype == DTYPE_FLOAT32 ? expert_gather_kernel<uint32_t>
                                          : expert_gather_kernel<uint16_t>,
           {blocks_for(gather.pick_count, THREADS / WARP), THREADS}, gather);
}
