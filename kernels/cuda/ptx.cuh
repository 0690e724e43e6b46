/* The inline PTX of this back end, except what only Hopper has. Tensor-core instructions trap
 * before sm_80, where the host never launches them. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <type_traits>

#if __CUDA_ARCH__ >= 800
#define PTX_SM80(...) asm volatile(__VA_ARGS__)
#else
#define PTX_SM80(...) __trap()
#endif

/* Programmatic dependent launch: lets the next kernel run as far as its pdl_wait. */
__device__ inline void pdl_launch_dependents()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Waits for the previous kernel to end. Until then, a kernel may read only weights, the step's
 * plan, and routes that are known early. Every kernel must call this, or the next kernel could
 * overtake the previous one. No pointer is __restrict__, which would let a load move above the
 * wait. */
__device__ inline void pdl_wait()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* __syncthreads for warps that reach it from different places in the code. */
__device__ inline void block_sync()
{
    asm volatile("barrier.sync 0;" ::: "memory");
}

/* atomicInc, which also publishes the block's writes, and sees those of earlier arrivals. */
__device__ inline uint32_t arrival_count(uint32_t *counter, uint32_t most)
{
    uint32_t earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(most)
                 : "memory");
    return earlier;
}

template <typename T> __device__ inline T *dynamic_shared()
{
    extern __shared__ uint4 dynamic_bytes[];
    return reinterpret_cast<T *>(dynamic_bytes);
}

__device__ inline float exp2_fast(float x)
{
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

__device__ inline float exp_fast(float x)
{
    return exp2_fast(x * static_cast<float>(M_LOG2E));
}

__device__ inline float log2_fast(float x)
{
    float result;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

__device__ inline uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <typename T> __device__ inline T *shared_pointer(uint32_t address)
{
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

/* For a type aligned beyond 16 bytes. The launch must ask for its size plus its alignment. */
template <typename T> __device__ inline T *dynamic_shared_aligned()
{
    char *start = dynamic_shared<char>();
    return reinterpret_cast<T *>(start + (-shared_address(start) & (alignof(T) - 1)));
}

/* Starts to copy 16 bytes to shared memory, or to write zeros there. */
__device__ inline void copy_start(void *target, const void *source, bool is_live)
{
    PTX_SM80("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
             "l"(source), "r"(is_live ? 16 : 0)
             : "memory");
}

/* How soon the L2 cache drops what a copy has read. */
struct eviction {
    uint64_t policy;
};

/* Data that a step reads only once is evicted first, so that code, tables and norms stay in L2
 * while the weights stream through. */
__device__ inline eviction eviction_for(bool is_read_once)
{
    eviction e = {};
    if (is_read_once)
        PTX_SM80("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(e.policy));
    else
        PTX_SM80("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(e.policy));
    return e;
}

__device__ inline void copy_start(void *target, const void *source, bool is_live, eviction e)
{
    PTX_SM80("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;"
             :
             : "r"(shared_address(target)), "l"(source), "r"(is_live ? 16 : 0), "l"(e.policy)
             : "memory");
}

/* The same, for data that every block on the SM reads. */
__device__ inline void copy_start_through_l1(void *target, const void *source, bool is_live)
{
    PTX_SM80("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
             "l"(source), "r"(is_live ? 16 : 0)
             : "memory");
}

__device__ inline void copy_word_start(void *target, const void *source, bool is_live)
{
    PTX_SM80("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(target)),
             "l"(source), "r"(is_live ? 4 : 0)
             : "memory");
}

/* Prefetches a multiple of 16 bytes into L2. Another kernel may still be writing them. */
__device__ inline void prefetch_start([[maybe_unused]] const void *source,
                                      [[maybe_unused]] uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
#endif
}

/* Prefetches one line into L1, for a load that depends on others. */
__device__ inline void line_prefetch(const void *source)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(source));
}

__device__ inline void copy_group_commit()
{
    PTX_SM80("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups of copies, except the last PENDING. */
template <int PENDING> __device__ inline void copy_group_wait()
{
    PTX_SM80("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Loads four 8 x 8 matrices. Lane 8m + r points at row r of matrix m, and lane 4r + c receives
 * columns 2c and 2c + 1 of row r of each. */
__device__ inline void fragments_load_at(uint32_t (&f)[4], uint32_t row_address)
{
    PTX_SM80("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
             : "r"(row_address)
             : "memory");
}

__device__ inline void fragments_load(uint32_t (&f)[4], const void *row)
{
    fragments_load_at(f, shared_address(row));
}

__device__ inline void fragments_load_transposed(uint32_t (&f)[4], const void *row)
{
    PTX_SM80("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
             : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
             : "r"(shared_address(row))
             : "memory");
}

#define PTX_MMA(shape, type)                                                   \
    PTX_SM80("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "   \
             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
             : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
             : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

/* c (16 x 8) += a (16 x 16) * b (16 x 8). Lane 4r + p holds columns 2p and 2p + 1 of row r in c[0]
 * and c[1], and of row r + 8 in c[2] and c[3]. */
template <typename T>
__device__ inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high)
{
    if constexpr (std::is_same_v<T, __half>)
        PTX_MMA("m16n8k16", "f16");
    else
        PTX_MMA("m16n8k16", "bf16");
}

/* Rounds two numbers into one register of a fragment. */
template <typename T> __device__ inline uint32_t pair_round(float low, float high)
{
    uint32_t pair = 0;
    if constexpr (std::is_same_v<T, __half>)
        PTX_SM80("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        PTX_SM80("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* A fragment's register as two numbers, and back. */
template <typename T>
using pair_of = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <typename To, typename From> __device__ inline To bits_as(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    return *reinterpret_cast<To *>(&from);
}

template <typename T> __device__ inline uint32_t pair_multiply(uint32_t a, uint32_t b)
{
    return bits_as<uint32_t>(__hmul2_rn(bits_as<pair_of<T>>(a), bits_as<pair_of<T>>(b)));
}

template <typename T>
__device__ inline uint32_t pair_multiply_add(uint32_t a, uint32_t b, uint32_t c)
{
    if constexpr (std::is_same_v<T, __half>)
        PTX_SM80("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    else
        PTX_SM80("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

template <typename T> __device__ inline uint32_t pair_subtract(uint32_t a, uint32_t b)
{
    return bits_as<uint32_t>(__hsub2_rn(bits_as<pair_of<T>>(a), bits_as<pair_of<T>>(b)));
}

/* (bits & mask) | rest, which the compiler would make two instructions. */
__device__ inline uint32_t bits_merge(uint32_t bits, uint32_t mask, uint32_t rest)
{
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(rest));
    return bits;
}
