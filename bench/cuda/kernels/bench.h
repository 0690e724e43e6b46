/* What the benchmarks of the CUDA kernels share: an open GPU, an uploaded plan, and a timer. */
#pragma once

#include "kernels/cuda/forward/attention.h"
#include "kernels/cuda/forward/forward.h"
#include "kernels/cuda/gemm/linear.h"
#include "model/config/model_config.h"
#include "runtime/integer.h"

enum {
    COPIES = 4,         /* layers of KV */
    WEIGHT_COPIES = 12, /* of a quantized matrix */
    MAX_ROWS = 8192,
    MAX_BATCH = 256,
    MAX_CONTEXT = 32768,
    BLOCK_SIZE = 16,
    BLOCKS = 10240,
    SWAP_BLOCKS = 64,
};

#define SCRATCH_BYTES (UINT64_C(3) << 30)

/* The model's sizes, padded. */
struct widths {
    uint32_t hidden;
    uint32_t qkv;
    uint32_t query;
    uint32_t mlp;
    uint32_t vocabulary;
};

/* Where the GPU keeps some values of its program. Values that never live at once may overlap. */
struct activations {
    float *residual;
    void *normed;
    void *projected; /* gates and ups */
    void *gated;
    float *logits;
};

struct bench {
    struct gpu *gpu;
    const struct stream *stream;
    struct program program;
    struct model_shape shape;
    struct widths widths;
    struct activations activations;
    char *scratch; /* random numbers, for weights */
    struct plan plan;
    struct gemm gemm;
    struct linear linear;
    struct weight weights[WEIGHT_COPIES];
    struct error error;
    bool is_quick; /* each time comes from one launch, and is therefore rough */

    struct device_ceilings ceilings;
    double bus_bytes_per_s;   /* between the GPU and pinned memory */
    double plain_flops_per_s; /* without tensor cores */
    double launch_s;          /* of a kernel that does next to nothing */
};

/* The least that a kernel has to do. */
struct cost {
    double bytes;
    double flops;
    double fp8_flops; /* which tensor cores do twice as fast */
    double plain_flops;
    double bus_bytes;
};

/* `iteration` counts the launches, so that they can cycle through several copies of their data. */
typedef void launch_fn(struct bench *bench, uint32_t iteration);

/* timing.c */
/* Prints the bench's error and exits, unless `succeeded`. */
void bench_check(const struct bench *bench, bool succeeded);
void bench_finish(struct bench *bench);
/* Measures the rates that device_ceilings lacks. */
void rooflines_measure(struct bench *bench);
void report(struct bench *bench, const char *name, launch_fn *launch, struct cost cost);
/* Its speed over the baseline's. The two take turns, because a GPU slows as it heats. */
double speed_ratio(struct bench *bench, launch_fn *launch, launch_fn *baseline);

/* main.c */
/* Opens a GPU with random numbers in its cache, and enters its context. */
void bench_open(struct bench *bench, const struct device_config *config);
void bench_close(struct bench *bench);
/* The instruction that holds an operation of this kind, in one of the first COPIES layers. */
const struct instruction *instruction_find(const struct bench *bench, enum op_kind kind,
                                           uint32_t iteration);
/* Uploads a plan of `spans` sequences that each add `tokens` to `position`, and draw as `sample`
 * says. */
void plan_upload(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position,
                 struct plan_sample sample);
void rows_upload(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position);

/* other_layers.c */
/* A random weight, which is not loaded. A WEIGHT_GATE_UP has twice `rows` outputs. */
weight_id weight_declare(struct program *program, enum weight_kind kind, uint32_t rows,
                         uint32_t columns);
/* Starts the bench's program, and returns its residual stream. */
value_id program_begin(struct bench *bench, uint32_t hidden, struct arena *arena);
/* Appends COPIES layers of one kind of attention and a head, and opens the program on a GPU. */
void program_end_and_open(struct bench *bench, value_id residual, size_t attention);
size_t other_layers_count(void);
/* Opens a second GPU device in a copy of the bench, with a program that serves only attention. */
void other_layers_open(struct bench *bench, size_t index, struct arena *arena);

/* One for each of the other files. */
void attention_time(struct bench *bench);
void experts_time(struct bench *bench);
void gemms_time(struct bench *bench);
void quantized_time(struct bench *bench);
void rows_time(struct bench *bench);
void sampler_time(struct bench *bench);
void transfers_time(struct bench *bench);
