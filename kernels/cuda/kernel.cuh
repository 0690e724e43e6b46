/* What every kernel uses: a way to launch, wide loads, and reductions in one fixed order. The
 * module is compiled without contraction, so a fused multiply-add is always spelt fmaf. */
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/stream.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;

__host__ __device__ constexpr uint32_t blocks_for(uint64_t items, uint32_t block_items)
{
    return (items + block_items - 1) / block_items;
}

struct grid {
    dim3 blocks;
    uint32_t threads;
    size_t shared_bytes = 0;
    /* The kernel's limit. It must be the same at every launch, since other threads and graphs rely
     * on it. */
    size_t shared_limit = shared_bytes;
    uint32_t cluster_blocks = 1; /* blocks in a cluster along x, from Hopper on */
};

template <typename... Parameters, typename... Arguments>
void launch(const stream *stream, void (*kernel)(Parameters...), grid grid, Arguments... arguments)
{
    if (grid.shared_limit > DEFAULT_SHARED_BYTES / 2) /* a kernel may have static memory too */
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             grid.shared_limit);
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    if (stream->uses_pdl) {
        cudaLaunchAttribute &overlap = attributes[config.numAttrs++];
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster_blocks > 1) {
        cudaLaunchAttribute &cluster = attributes[config.numAttrs++];
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {grid.cluster_blocks, 1, 1};
    }
    config.gridDim = grid.blocks;
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream->handle;
    config.attrs = attributes;
    cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* The first line of a kernel that has no weights to fetch early. */
__device__ inline void kernel_begin()
{
    pdl_launch_dependents();
    pdl_wait();
}

/* Calls `use` with a value of the C++ type that stands for `dtype`. */
template <typename Use> void with_16_bit_type(dtype dtype, Use use)
{
    if (dtype == DTYPE_FLOAT16)
        use(__half());
    else
        use(__nv_bfloat16());
}

template <typename Use> void with_type(dtype dtype, Use use)
{
    if (dtype == DTYPE_FLOAT32)
        use(float());
    else
        with_16_bit_type(dtype, use);
}

/* A vector of N elements, which loads or stores in one or two instructions. */
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack {
    T at[N];
};

constexpr int PACK = 8;

template <int N, typename T> __device__ inline pack<float, N> pack_widen(pack<T, N> stored)
{
    pack<float, N> values;
#pragma unroll
    for (int i = 0; i < N; i++)
        values.at[i] = static_cast<float>(stored.at[i]);
    return values;
}

template <int N, typename T> __device__ inline pack<float, N> pack_load(const T *source)
{
    return pack_widen(*reinterpret_cast<const pack<T, N> *>(source));
}

/* source[at...] + bias[at...], where the bias may be NULL. */
template <int N, typename T>
__device__ inline pack<float, N> pack_load_biased(const T *source, const float *bias, uint32_t at)
{
    pack<float, N> values = pack_load<N>(source + at);
    if (!bias)
        return values;
    pack<float, N> biases = pack_load<N>(bias + at);
#pragma unroll
    for (int i = 0; i < N; i++)
        values.at[i] += biases.at[i];
    return values;
}

template <int N, typename T> __device__ inline void pack_store(T *target, pack<float, N> values)
{
    pack<T, N> stored;
#pragma unroll
    for (int i = 0; i < N; i++)
        stored.at[i] = static_cast<T>(values.at[i]);
    *reinterpret_cast<pack<T, N> *>(target) = stored;
}

/* Tells the compiler that all lanes hold the same value, so that one register can serve them. */
__device__ inline uint32_t warp_uniform(uint32_t value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Keeps a warp's pointer to shared memory in a register. Otherwise ptxas recomputes it at each use,
 * from a special register that is slow to read. */
template <typename T> __device__ inline T *shared_pointer_in_register(T *pointer)
{
    return shared_pointer<T>(warp_uniform(shared_address(pointer)));
}

struct sum_of {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return a + b;
    }
};

struct max_of {
    __device__ float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
    __device__ uint64_t operator()(uint64_t a, uint64_t b) const
    {
        return a > b ? a : b;
    }
};

/* A butterfly reduction over each group of LANES neighbouring lanes, all of which get the
 * result. */
template <int LANES, typename T, typename Combine>
__device__ inline T lanes_reduce(T value, Combine combine)
{
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* A butterfly reduction in each warp, and then over the warps in order. Every thread gets the
 * result. The block has at most THREADS threads. */
template <int THREADS, typename T, typename Combine>
__device__ inline T block_reduce(T value, Combine combine)
{
    __shared__ T warps[THREADS / WARP];
    value = lanes_reduce<WARP>(value, combine);
    if (threadIdx.x % WARP == 0)
        warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warps[0];
#pragma unroll
    for (int warp = 1; warp < THREADS / WARP; warp++)
        value = warp * WARP < blockDim.x ? combine(value, warps[warp]) : value;
    __syncthreads();
    return value;
}
