/* Combines the ranks' parts, once they have all been brought to this GPU. */
#include "kernels/cuda/collective/combine.h"
#include "kernels/cuda/kernel.cuh"
#include "kernels/range.h"

constexpr int THREADS = 256;
constexpr int SUM_PACK = 4;
constexpr int THREAD_LOGITS = 4;

/* A kernel that follows a copy or an NCCL kernel must not start early. */
static stream without_pdl(stream plain)
{
    plain.uses_pdl = false;
    return plain;
}

static __device__ void pack_add(pack<float, SUM_PACK> &sum, const float *source)
{
    pack<float, SUM_PACK> values = pack_load<SUM_PACK>(source);
#pragma unroll
    for (int i = 0; i < SUM_PACK; i++)
        sum.at[i] += values.at[i];
}

static __global__ void reduce_kernel(reduction s, bool adds)
{
    kernel_begin();
    size_t at = (size_t{blockIdx.x} * THREADS + threadIdx.x) * SUM_PACK;
    if (at >= s.count)
        return;
    pack<float, SUM_PACK> sum = pack_load<SUM_PACK>(s.parts + at);
    for (uint32_t part = 1; part < s.part_count; part++)
        pack_add(sum, s.parts + part * s.count + at);
#pragma unroll
    for (int i = 0; i < SUM_PACK; i++)
        sum.at[i] *= s.scale;
    if (adds)
        pack_add(sum, s.target + at);
    pack_store(s.target + at, sum);
}

void reduce_launch(const stream *stream, reduction sum, bool adds)
{
    struct stream plain = without_pdl(*stream);
    launch(&plain, reduce_kernel, {blocks_for(sum.count, THREADS * SUM_PACK), THREADS}, sum, adds);
}

static __global__ void logit_concat_kernel(logit_concat j)
{
    kernel_begin();
    range tokens = range_part(j.vocabulary, blockIdx.z, j.ranks);
    const float *part = j.parts + blockIdx.z * j.count + size_t{blockIdx.x} * padded(tokens.count);
    float *row = j.logits + size_t{blockIdx.x} * padded(j.vocabulary) + tokens.first;
    uint32_t first = blockIdx.y * THREADS * THREAD_LOGITS + threadIdx.x;
    float values[THREAD_LOGITS];
#pragma unroll
    for (int i = 0; i < THREAD_LOGITS; i++)
        values[i] = part[min(first + i * THREADS, tokens.count - 1)];
#pragma unroll
    for (int i = 0; i < THREAD_LOGITS; i++) {
        if (first + i * THREADS < tokens.count)
            row[first + i * THREADS] = values[i];
    }
}

void logit_concat_launch(const stream *stream, logit_concat concat, uint32_t rows)
{
    struct stream plain = without_pdl(*stream);
    dim3 blocks(rows, blocks_for(concat.count / rows, THREADS * THREAD_LOGITS), concat.ranks);
    launch(&plain, logit_concat_kernel, {blocks, THREADS}, concat);
}
