/* Times the GPU at reading and at multiplying, on random numbers: zeros would draw less power, and
 * run faster than any model can. */
#include "kernels/cuda/host/ceilings.h"

#include <math.h>

#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/weights/pack.h"
#include "runtime/clock.h"

enum {
    READ_BYTES = 1 << 30,
    SIDE = 8192,
    PORTABLE_SIDE = 4096,
    LAUNCHES = 4, /* between two waits */
    TRIES = 4,
};

struct benchmark {
    struct gpu *gpu;
    void *memory;
    struct gemm gemm;
    struct packed_gemm fp8;
};

static void read_start(const struct benchmark *benchmark)
{
    read_launch(&benchmark->gpu->context.stream, benchmark->memory, READ_BYTES);
}

static void gemm_start(const struct benchmark *benchmark)
{
    gemm_dispatch_launch(&benchmark->gpu->gemm_dispatch, benchmark->gemm);
}

static void fp8_gemm_start(const struct benchmark *benchmark)
{
    const struct stream *stream = &benchmark->gpu->context.stream;
    if (stream->is_hopper)
        gemm_fp8_hopper_launch(stream, benchmark->fp8);
    else
        gemm_fp8_launch(stream, benchmark->fp8);
}

/* Rounds the GEMM's operands to FP8, into `memory`. The codes are random, so their layout does not
 * matter. */
static struct packed_gemm fp8_gemm_make(const struct stream *stream, struct gemm gemm,
                                        uint8_t *memory)
{
    size_t count = (size_t)SIDE * SIDE;
    float *scales = (float *)(memory + 2 * count);
    struct packed_gemm fp8 = {
        .matrix = {FORMAT_FP8, SIDE, SIDE, WHOLE_ROW_SHIFT, .codes = memory, .scales = scales},
        .gemm = gemm,
        .inputs = {memory + count, scales + SIDE, SIDE, SIDE},
    };
    weights_round_launch(stream, gemm.matrix, stream->dtype, scales, memory, SIDE, SIDE);
    inputs_round_launch(stream, gemm.input, SIDE, fp8.inputs);
    return fp8;
}

static uint64_t cache_bytes(const struct gpu *gpu)
{
    int bytes = 0;
    cudaDeviceGetAttribute(&bytes, cudaDevAttrL2CacheSize, gpu->config.ordinal);
    return (uint64_t)bytes;
}

/* Returns the time of one launch, in the best try. A failure shows when the stream is
 * synchronized. */
static double launch_time_s(const struct benchmark *benchmark,
                            void (*start)(const struct benchmark *))
{
    cudaStream_t stream = benchmark->gpu->context.stream.handle;
    double best_ns = INFINITY;
    cudaStreamSynchronize(stream);
    for (int i = 0; i < TRIES; i++) {
        uint64_t start_ns = clock_now_ns();
        for (int launch = 0; launch < LAUNCHES; launch++)
            start(benchmark);
        cudaStreamSynchronize(stream);
        best_ns = fmin(best_ns, (double)(clock_now_ns() - start_ns));
    }
    return best_ns / LAUNCHES / NS_PER_S;
}

bool ceilings_time(struct gpu *gpu, struct device_ceilings *ceilings, struct error *error)
{
    static const char doing[] = "measuring its ceilings";
    const struct stream *stream = &gpu->context.stream;
    uint32_t side = stream->uses_tensor_cores ? SIDE : PORTABLE_SIDE;
    struct gemm_shape shape = {side, side, GEMM_STORE_DTYPE};
    /* Timing the algorithms would leave the GPU at its power limit, and lower the ceiling. */
    gpu->gemm_dispatch.takes_first_match = true;
    if (!gemm_dispatch_prepare(&gpu->gemm_dispatch, shape, side, error))
        return false;
    char *memory = context_allocate(&gpu->context, MEMORY_GPU, READ_BYTES, doing,
                                    "Lower --memory-fraction", error);
    if (!memory)
        return false;
    size_t size = dtype_bytes(stream->dtype);
    size_t square_bytes = size * side * side;
    struct benchmark benchmark = {
        gpu, memory,
        .gemm = {shape, memory, memory + square_bytes, memory + 2 * square_bytes, side}};
    random_launch(stream, memory, READ_BYTES / size, 1);
    if (stream->uses_tensor_cores)
        benchmark.fp8 = fp8_gemm_make(stream, benchmark.gemm, (uint8_t *)memory + 3 * square_bytes);
    /* A GEMM reads its matrix before pdl_wait, so the matrix must be complete. */
    if (!context_synchronize(&gpu->context, doing, error))
        return false;

    double flops = 2 * pow(side, 3);
    *ceilings = (struct device_ceilings){.cache_bytes = cache_bytes(gpu)};
    ceilings->read_bytes_per_s = READ_BYTES / launch_time_s(&benchmark, read_start);
    ceilings->flops_per_s = flops / launch_time_s(&benchmark, gemm_start);
    if (stream->uses_tensor_cores)
        ceilings->fp8_flops_per_s = flops / launch_time_s(&benchmark, fp8_gemm_start);
    return context_synchronize(&gpu->context, doing, error);
}
