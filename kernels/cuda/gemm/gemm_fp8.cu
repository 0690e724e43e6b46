/* The FP8 GEMM on any tensor cores except Hopper's. Before sm_89 they have no FP8, so the codes are
 * widened in registers. A block takes some rows by some strips, and a warp takes one of the
 * strips. */
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/gemm/gemm_fp8.cuh"

constexpr int THREADS = 4 * WARP;

template <int ROWS, int STRIPS> struct fp8_stage {
    uint8_t inputs[ROWS * CHUNK_INPUTS];
    uint8_t weights[STRIPS][FP8_STRIP_BYTES];
    float scales[STRIPS][FP8_STRIP_CHANNELS];
};

/* c += a (16 x 32) * b (32 x 8). Widened codes are too small, and SUM_FACTOR makes up for it. */
#if __CUDA_ARCH__ >= 890
constexpr float SUM_FACTOR = 1;

static __device__ void fp8_mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b_low,
                               uint32_t b_high)
{
    PTX_MMA("m16n8k32", "e4m3");
}
#else
constexpr float SUM_FACTOR = FP8_SHIFT_FACTOR * FP8_SHIFT_FACTOR;

static __device__ void fp8_mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b_low,
                               uint32_t b_high)
{
#pragma unroll
    for (int shift = 0; shift <= 8; shift += 8) {
        auto widen = [&](uint32_t codes) { return fp8_pair_shift(codes << shift); };
        mma<__half>(c, {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])}, widen(b_low),
                    widen(b_high));
    }
}
#endif

static __device__ void chunk_multiply(fp8_sums<1> &sums, const uint8_t *rows, const uint8_t *strip)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < CHUNK_INPUTS; k += 32) {
        uint32_t inputs[4];
        fragments_load(inputs, rows + swizzled(lane % 16, k + lane / 16 * 16));
#pragma unroll
        for (int n = 0; n < FP8_STRIP_CHANNELS / 8; n += 2) {
            uint32_t weights[4];
            fragments_load(weights,
                           strip + swizzled(8 * (n + lane / 16) + lane % 8, k + lane / 8 % 2 * 16));
            fp8_mma(sums.at[n], inputs, weights[0], weights[1]);
            fp8_mma(sums.at[n + 1], inputs, weights[2], weights[3]);
        }
    }
#pragma unroll
    for (int i = 0; i < 16; i++)
        sums.at[i / 4][i % 4] *= SUM_FACTOR;
}

/* Starts to fill `target` from `source`. Bytes past `live_bytes` become zeros. */
template <typename Target>
static __device__ void bytes_fetch(Target &target, const void *source, uint32_t live_bytes)
{
    for (uint32_t at = threadIdx.x * 16; at < sizeof target; at += THREADS * 16)
        copy_start(reinterpret_cast<char *>(&target) + at,
                   static_cast<const char *>(source) + (at < live_bytes ? at : 0), at < live_bytes);
}

template <int ROWS, int STRIPS>
static __device__ void stage_fetch(fp8_stage<ROWS, STRIPS> &stage, const packed_gemm &p,
                                   uint32_t chunk)
{
    const packed &m = p.matrix;
    uint32_t first_row = blockIdx.x * ROWS;
    bytes_fetch(stage.inputs, fp8_input_rows(p.inputs, chunk, first_row),
                (p.inputs.rows - first_row) * CHUNK_INPUTS);
#pragma unroll
    for (int i = 0; i < STRIPS; i++) {
        uint32_t channel =
            min((blockIdx.y * STRIPS + i) * FP8_STRIP_CHANNELS, m.outputs - FP8_STRIP_CHANNELS);
        bytes_fetch(stage.weights[i], m.codes + fp8_code_at(m, channel, chunk * CHUNK_INPUTS),
                    FP8_STRIP_BYTES);
        if (scales_chunks(m))
            bytes_fetch(stage.scales[i], m.scales + size_t{chunk} * m.outputs + channel,
                        sizeof stage.scales[i]);
    }
}

template <int ROWS, int STRIPS, int STAGES>
static __global__ void __launch_bounds__(THREADS)
    fp8_kernel(const __grid_constant__ packed_gemm p, dtype dtype)
{
    kernel_begin();
    auto *stages = dynamic_shared<fp8_stage<ROWS, STRIPS>>();
    uint32_t chunks = p.matrix.inputs / CHUNK_INPUTS;
    uint32_t strip = threadIdx.x / WARP;
    auto fetch = [&](uint32_t chunk) {
        if (chunk < chunks)
            stage_fetch(stages[chunk % STAGES], p, chunk);
        copy_group_commit();
    };
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        fetch(chunk);
    fp8_sums<1> totals[ROWS / WARP_ROWS];
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        copy_group_wait<STAGES - 2>();
        __syncthreads();
        fetch(chunk + STAGES - 1);
        const auto &stage = stages[chunk % STAGES];
#pragma unroll
        for (int i = 0; strip < STRIPS && i < ROWS / WARP_ROWS; i++) {
            fp8_sums<1> sums;
            chunk_multiply(sums, stage.inputs + i * WARP_ROWS * CHUNK_INPUTS, stage.weights[strip]);
            chunk_add(totals[i], sums, scales_chunks(p.matrix), stage.scales[strip]);
        }
    }
#pragma unroll
    for (int i = 0; strip < STRIPS && i < ROWS / WARP_ROWS; i++)
        fp8_epilogue<1>{totals[i], p, blockIdx.x * ROWS + i * WARP_ROWS,
                        blockIdx.y * STRIPS + strip}
            .run(dtype);
}

template <int ROWS, int STRIPS, int STAGES>
static void config_launch(const stream *stream, const packed_gemm &p)
{
    dim3 blocks(blocks_for(p.inputs.rows, ROWS),
                blocks_for(p.matrix.outputs, STRIPS * FP8_STRIP_CHANNELS));
    launch(stream, fp8_kernel<ROWS, STRIPS, STAGES>,
           {blocks, THREADS, STAGES * sizeof(fp8_stage<ROWS, STRIPS>)}, p, stream->dtype);
}

void gemm_fp8_launch(const stream *stream, packed_gemm gemm)
{
    if (gemm.inputs.rows <= 2 * WARP_ROWS)
        config_launch<WARP_ROWS, 1, 7>(stream, gemm);
    else
        config_launch<4 * WARP_ROWS, 4, 3>(stream, gemm);
}
