/* The inline PTX that only sm_90a has: wgmma, in which a warpgroup of four warps multiplies as one,
 * bulk copies, and the barriers between producer and consumer warps. */
#pragma once

#include "kernels/cuda/kernel.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define PTX_SM90A(...) asm volatile(__VA_ARGS__)
constexpr bool IS_HOPPER = true;
#else
#define PTX_SM90A(...) __trap()
constexpr bool IS_HOPPER = false;
#endif

constexpr int WARPGROUP = 128;

/* A warpgroup that needs few registers gives them to those that need many. */
template <int COUNT> __device__ inline void registers_shrink()
{
    PTX_SM90A("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> __device__ inline void registers_grow()
{
    PTX_SM90A("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* ---- Barriers -------------------------------------------------------------------------------- */

/* Like __syncthreads for THREADS of a block's threads, on a barrier numbered from 1 to 15. */
template <int THREADS> __device__ inline void named_barrier_sync(uint32_t number)
{
    PTX_SM90A("bar.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

/* An mbarrier in shared memory. Each time enough threads have arrived, it ends a phase and starts
 * the next. */
struct barrier {
    uint64_t state;
};

__device__ inline void barrier_init(barrier &b, uint32_t arrivals)
{
    PTX_SM90A("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&b)), "r"(arrivals)
              : "memory");
}

__device__ inline void barrier_arrive(barrier &b)
{
    PTX_SM90A("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&b)) : "memory");
}

template <int THREADS> __device__ inline void barrier_arrive_for(barrier &b)
{
    PTX_SM90A("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(shared_address(&b)), "n"(THREADS)
              : "memory");
}

/* Arrives once the copies that this thread has started are done, and publishes nothing else.
 * Without .noinc it would need a plain arrival too, and that fails compute-sanitizer's
 * synccheck. */
__device__ inline void barrier_arrive_after_copies(barrier &b)
{
    PTX_SM90A("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&b))
              : "memory");
}

/* Waits for the end of the phase with this parity. The phase before the first counts as odd. */
__device__ inline void barrier_wait(barrier &b, uint32_t parity)
{
    PTX_SM90A("{ .reg .pred ended;\n"
              "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
              "@!ended bra again; }" ::"r"(shared_address(&b)),
              "r"(parity)
              : "memory");
}

/* A position in a circular buffer of stages. Producers and consumers each pass every stage, in the
 * same order. */
template <int STAGES> struct pipeline_state {
    uint32_t stage = 0;
    uint32_t phase = 0; /* flips at each wrap-around */

    __device__ void advance()
    {
        if (++stage < STAGES)
            return;
        stage = 0;
        phase ^= 1;
    }
};

/* ---- Clusters and bulk copies ---------------------------------------------------------------- */

/* Synchronizes every thread of a cluster's blocks. It also publishes barriers that were just
 * initialized. */
__device__ inline void cluster_sync()
{
    PTX_SM90A(
        "fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::
            : "memory");
}

/* Arrives at the same barrier in one of the cluster's blocks. */
__device__ inline void barrier_arrive_in(barrier &b, uint32_t block)
{
    PTX_SM90A("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
              "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(&b)),
              "r"(block)
              : "memory");
}

/* Arrives, and keeps the phase open until bulk copies have delivered `bytes`. */
__device__ inline void barrier_expect(barrier &b, uint32_t bytes)
{
    PTX_SM90A("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&b)),
              "r"(bytes)
              : "memory");
}

#define PTX_BULK_COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

__device__ inline void bulk_copy_start(void *target, const void *source, uint32_t bytes, barrier &b,
                                       eviction e)
{
    PTX_SM90A(PTX_BULK_COPY
              ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(target)),
              "l"(source), "r"(bytes), "r"(shared_address(&b)), "l"(e.policy)
              : "memory");
}

/* Reads once, and writes to the same place in each of the cluster's blocks. */
__device__ inline void bulk_multicast_start(void *target, const void *source, uint32_t bytes,
                                            barrier &b, uint32_t cluster_blocks)
{
    PTX_SM90A(PTX_BULK_COPY
              ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(target)),
              "l"(source), "r"(bytes), "r"(shared_address(&b)),
              "h"(static_cast<uint16_t>((1 << cluster_blocks) - 1))
              : "memory");
}

/* ---- wgmma ----------------------------------------------------------------------------------- */

constexpr int PANEL_SIDE = 64;

/* A square of 16-bit numbers in shared memory, as wgmma reads one with its 128-byte swizzle: the
 * eight 16-byte packs of a row are permuted by the row's number. */
struct alignas(1024) panel {
    uint4 packs[PANEL_SIDE][8];

    __device__ uint4 *pack(uint32_t row, uint32_t index)
    {
        return &packs[row][index ^ row % 8];
    }
};

/* Where an operand starts, counted in packs. All of a warp's lanes must ask for the same panel. */
template <typename Panel> __device__ inline uint32_t panel_offset(const Panel &p)
{
    return warp_uniform(shared_address(&p) / sizeof(uint4) % (1 << 14));
}

__device__ inline uint64_t panel_descriptor(uint32_t offset)
{
    constexpr uint64_t SWIZZLE_128_BYTES = uint64_t{1} << 62;
    constexpr uint64_t EIGHT_ROWS_APART = uint64_t{8 * 8} << 32;
    return SWIZZLE_128_BYTES | EIGHT_ROWS_APART | offset;
}

/* wgmma reads shared memory through the async proxy, which sees earlier copies only after this
 * fence. */
__device__ inline void async_proxy_fence()
{
    PTX_SM90A("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Stops the compiler from moving a use of the accumulators across the start or the end of a
 * wgmma. */
template <int N> __device__ inline void accumulators_fence(float (&sums)[N][4])
{
#pragma unroll
    for (int i = 0; i < 4 * N; i++)
        asm volatile("" : "+f"(sums[i / 4][i % 4]) : : "memory");
}

template <int N> __device__ inline void wgmma_fence(float (&sums)[N][4])
{
    accumulators_fence(sums);
    PTX_SM90A("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit()
{
    PTX_SM90A("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits for all wgmma groups except the last PENDING, after which `sums` may be read. */
template <int PENDING, int N> __device__ inline void wgmma_wait(float (&sums)[N][4])
{
    PTX_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    accumulators_fence(sums);
}

#define PTX_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define PTX_WGMMA(type)                                                                       \
    PTX_SM90A("{ .reg .pred adds; setp.ne.b32 adds, %37, 0;\n"                                \
              "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " "                 \
              "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "  \
              "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "  \
              "{%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"                                 \
              : PTX_SUMS(0), PTX_SUMS(1), PTX_SUMS(2), PTX_SUMS(3), PTX_SUMS(4), PTX_SUMS(5), \
                PTX_SUMS(6), PTX_SUMS(7)                                                      \
              : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(panel_descriptor(b)),         \
                "r"(int{adds}), "n"(int{SUMS_ROWS}))

/* Starts c (64 x 64) = a (64 x 16) * b (16 x 64), plus c if it `adds`. Each warp holds 16 rows of c
 * and a, as it would for eight calls of mma, and gets the same bits. The sum runs over 16 columns
 * of the panel at offset b, or with SUMS_ROWS over 16 of its rows. */
template <typename T, bool SUMS_ROWS>
__device__ inline void wgmma_start(float (*c)[4], const uint32_t (&a)[4], uint32_t b, bool adds)
{
    if constexpr (std::is_same_v<T, __half>)
        PTX_WGMMA("f16");
    else
        PTX_WGMMA("bf16");
}

/* clang-format off */
#define PTX_16_SUMS(n) PTX_SUMS(n), PTX_SUMS((n) + 1), PTX_SUMS((n) + 2), PTX_SUMS((n) + 3)
#define PTX_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PTX_NAMES_64 PTX_NAMES_32 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PTX_NAMES_96 PTX_NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define PTX_NAMES_128 PTX_NAMES_96 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PTX_WGMMA_FP8(n, places, flag, ...)                                        \
    PTX_SM90A("{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0;\n"                \
              "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 "          \
              "{" PTX_NAMES_##n "}, " places ", adds, 1, 1; }"                     \
              : __VA_ARGS__                                                        \
              : "l"(panel_descriptor(a)), "l"(panel_descriptor(b)), "r"(int{adds}))
/* clang-format on */

/* The same in FP8, for c (64 x 8N) and 32 columns of each operand, both in shared memory. */
template <int N>
__device__ inline void wgmma_fp8_start(float (&c)[N][4], uint32_t a, uint32_t b, bool adds)
{
    static_assert(N % 4 == 0 && N <= 16);
    if constexpr (N == 4)
        PTX_WGMMA_FP8(32, "%16, %17", "%18", PTX_16_SUMS(0));
    else if constexpr (N == 8)
        PTX_WGMMA_FP8(64, "%32, %33", "%34", PTX_16_SUMS(0), PTX_16_SUMS(4));
    else if constexpr (N == 12)
        PTX_WGMMA_FP8(96, "%48, %49", "%50", PTX_16_SUMS(0), PTX_16_SUMS(4), PTX_16_SUMS(8));
    else
        PTX_WGMMA_FP8(128, "%64, %65", "%66", PTX_16_SUMS(0), PTX_16_SUMS(4), PTX_16_SUMS(8),
                      PTX_16_SUMS(12));
}
