/* Times the GPU at reading and at multiplying, on random numbers: zeros would draw less power, and
 * run faster than any model can. */
#include "kernels/cuda/gpu.h"

#include <math.h>

#include "runtime/clock.h"

enum {
    READ_BYTES = 1 << 30,
    SIDE = 8192,
    PORTABLE_SIDE = 4096,
    LAUNCHES = 4, /* between two waits */
    TRIES = 4,
};

struct trial {
    struct gpu *gpu;
    void *memory;
    struct product product;
};

static void read_start(const struct trial *trial)
{
    read_launch(&trial->gpu->context.stream, trial->memory, READ_BYTES);
}

static void product_start(const struct trial *trial)
{
    multiplier_launch(&trial->gpu->multiplier, trial->product);
}

/* Of one launch, in the best try. A failure shows when the stream finishes. */
static double trial_time_s(const struct trial *trial, void (*start)(const struct trial *))
{
    cudaStream_t stream = trial->gpu->context.stream.handle;
    double best_ns = INFINITY;
    cudaStreamSynchronize(stream);
    for (int i = 0; i < TRIES; i++) {
        uint64_t start_ns = clock_now_ns();
        for (int launch = 0; launch < LAUNCHES; launch++)
            start(trial);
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
    struct product_shape shape = {side, side, PRODUCT_STORE_DTYPE};
    /* Racing the algorithms would leave the GPU at its power limit, and lower the ceiling. */
    gpu->multiplier.takes_first_match = true;
    if (!multiplier_prepare(&gpu->multiplier, shape, side, error))
        return false;
    char *memory = context_allocate(&gpu->context, PLACE_GPU, READ_BYTES, doing,
                                    "Lower --memory-fraction", error);
    if (!memory)
        return false;
    size_t size = dtype_bytes(stream->dtype);
    random_launch(stream, memory, READ_BYTES / size, 1);
    /* A product reads its matrix early, so that must be complete. */
    if (!context_finish(&gpu->context, doing, error))
        return false;

    size_t square_bytes = size * side * side;
    struct trial trial = {
        gpu, memory, {shape, memory, memory + square_bytes, memory + 2 * square_bytes, side}};
    ceilings->read_bytes_per_s = READ_BYTES / trial_time_s(&trial, read_start);
    ceilings->flops_per_s = 2 * pow(side, 3) / trial_time_s(&trial, product_start);
    return context_finish(&gpu->context, doing, error);
}
