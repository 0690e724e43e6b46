/* Merges the segments of the rows that the host spread over several blocks. The arithmetic is that
 * of a block that takes a row through all its segments. */
#include "kernels/cuda/attention/tile.cuh"

constexpr uint32_t LOADS_AT_ONCE = 8;

/* One thread for each output of one head of one row. Merging an empty partial result changes
 * nothing. */
template <typename T> static __global__ void merge_kernel(attention a)
{
    pdl_launch_dependents();
    step_merge row = a.work.merges[blockIdx.x];
    float sink = sink_load(a.sinks, blockIdx.y);
    pdl_wait();
    if (row.partial_count == 0)
        return;
    uint32_t size = a.cache.head_size;
    float value = 0;
    float max = NO_MAX;
    float sum = 0;
    for (uint32_t first = 0; first < row.partial_count; first += LOADS_AT_ONCE) {
        float values[LOADS_AT_ONCE];
        pack<float, 2> extras[LOADS_AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < LOADS_AT_ONCE; i++) {
            uint32_t index = min(first + i, row.partial_count - 1);
            const float *partial =
                partial_find(a, row.first_partial + index * row.partial_stride, blockIdx.y, size);
            values[i] = partial[threadIdx.x];
            extras[i] = pack_load<2>(partial + size);
        }
#pragma unroll
        for (uint32_t i = 0; i < LOADS_AT_ONCE; i++) {
            bool exists = first + i < row.partial_count;
            merge_factors factors = merge_maxima(max, exists ? extras[i].at[0] : NO_MAX);
            sum = merge(sum, exists ? extras[i].at[1] : 0, factors);
            value = merge(value, exists ? values[i] : 0, factors);
        }
    }
    T *output = static_cast<T *>(a.output) + size_t{row.row} * a.width + blockIdx.y * size;
    output[threadIdx.x] = static_cast<T>(softmax_finish(value, sink_add(sum, max, sink)));
}

void attention_merge_launch(const stream *stream, attention a)
{
    if (a.work.merge_count == 0)
        return;
    with_16_bit_type(stream->dtype, [&](auto type) {
        launch(stream, merge_kernel<decltype(type)>,
               {dim3(a.work.merge_count, a.heads), a.cache.head_size}, a);
    });
}
