/* Times a kernel, and compares the time with its roofline. The roofline is the longest of one
 * launch's overhead and each part of the kernel's cost at its peak rate. */
#include "bench/cuda/kernels/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/samples.h"

enum {
    LAUNCHES = 12,
    TRIES = 5,
    TURNS = 3,
};

void bench_check(const struct bench *bench, bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "cuda_kernels: %s\n", bench->error.message);
        exit(1);
    }
}

void bench_finish(struct bench *bench)
{
    bench_check(bench,
                context_synchronize(&bench->gpu->context, "running a kernel", &bench->error));
}

/* The median of several replays of a graph, which leaves no gaps for the host. */
static double launch_time_s(struct bench *bench, launch_fn *launch)
{
    cudaStream_t stream = bench->stream->handle;
    cudaGraph_t graph;
    cudaGraphExec_t executable = NULL;
    cudaEvent_t events[TRIES + 1];
    uint32_t launches = bench->is_quick ? 1 : LAUNCHES;
    int tries = bench->is_quick ? 1 : TRIES;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    for (uint32_t iteration = 0; iteration < launches; iteration++)
        launch(bench, iteration);
    cudaError_t status = cudaStreamEndCapture(stream, &graph);
    if (status == cudaSuccess)
        status = cudaGraphInstantiate(&executable, graph, 0);
    bench_check(bench, cuda_check(status, "recording", &bench->error));
    for (int i = 0; i <= tries; i++) {
        cudaGraphLaunch(executable, stream);
        cudaEventCreate(&events[i]);
        cudaEventRecord(events[i], stream);
    }
    bench_finish(bench);
    uint64_t times_ns[TRIES];
    for (int i = 0; i < tries; i++) {
        float time_ms = 0;
        cudaEventElapsedTime(&time_ms, events[i], events[i + 1]);
        cudaEventDestroy(events[i]);
        times_ns[i] = (uint64_t)(time_ms * 1e6);
    }
    cudaEventDestroy(events[tries]);
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
    return samples_percentile_us(times_ns, tries, 50) / 1e6 / launches;
}

double speed_ratio(struct bench *bench, launch_fn *launch, launch_fn *baseline)
{
    double time_s = 0;
    double baseline_s = 0;
    for (int turn = 0; turn < (bench->is_quick ? 1 : TURNS); turn++) {
        time_s += launch_time_s(bench, launch);
        baseline_s += launch_time_s(bench, baseline);
        baseline_s += launch_time_s(bench, baseline);
        time_s += launch_time_s(bench, launch);
    }
    return baseline_s / time_s;
}

static size_t swap_bytes(const struct bench *bench)
{
    return SWAP_BLOCKS * bench->gpu->kv_pool.block_bytes * bench->gpu->kv_pool.layout.planes;
}

static void copy_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    cudaMemcpyAsync(bench->gpu->kv_pool.swap, bench->scratch, swap_bytes(bench),
                    cudaMemcpyDeviceToHost, bench->stream->handle);
}

static void nothing_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    read_launch(bench->stream, bench->scratch, 16);
}

/* From the data sheet: every lane of every SM does a multiply and an add in each cycle. */
static double plain_flops_per_s(const struct bench *bench)
{
    int ordinal = bench->gpu->config.ordinal;
    int clock_khz = 0;
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, ordinal);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal);
    double lanes = 10 * major + minor <= 80 ? 64 : 128;
    return 2 * lanes * bench->stream->multiprocessors * clock_khz * 1e3;
}

void rooflines_measure(struct bench *bench)
{
    bench->bus_bytes_per_s = (double)swap_bytes(bench) / launch_time_s(bench, copy_start);
    bench->plain_flops_per_s = plain_flops_per_s(bench);
    bench->launch_s = launch_time_s(bench, nothing_start);
    printf("At most %.2f TB/s, %.0f TFLOP/s (%.0f without tensor cores) and %.0f GB/s to the host. "
           "A launch takes %.1f us\n",
           bench->ceilings.read_bytes_per_s / 1e12, bench->ceilings.flops_per_s / 1e12,
           bench->plain_flops_per_s / 1e12, bench->bus_bytes_per_s / 1e9, bench->launch_s * 1e6);
}

void report(struct bench *bench, const char *name, launch_fn *launch, struct cost cost)
{
    const double rooflines_s[] = {
        cost.bytes / bench->ceilings.read_bytes_per_s,
        (cost.flops + cost.fp8_flops / 2) / bench->ceilings.flops_per_s,
        cost.plain_flops / bench->plain_flops_per_s,
        cost.bus_bytes / bench->bus_bytes_per_s,
    };
    double roofline_s = bench->launch_s;
    for (size_t i = 0; i < COUNT_OF(rooflines_s); i++)
        roofline_s = fmax(roofline_s, rooflines_s[i]);
    double time_s = launch_time_s(bench, launch);
    const struct plan_span *span = bench->plan.spans;
    printf("%-24s %3u x %4u after %5u %9.1f us %4.0f%% of roofline %6.3f TB/s %6.1f TFLOP/s\n",
           name, bench->plan.span_count, span->token_count, span->position, time_s * 1e6,
           100 * roofline_s / time_s, (cost.bytes + cost.bus_bytes) / time_s / 1e12,
           (cost.flops + cost.fp8_flops + cost.plain_flops) / time_s / 1e12);
    fflush(stdout);
}
