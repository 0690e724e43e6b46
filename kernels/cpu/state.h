/* The CPU device's state, which its files share. During a step, everything but the step queue
 * belongs to the step thread and to the tasks that it hands out. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cpu/kv_store.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/program/compiler.h"
#include "runtime/doorbell.h"

struct cpu_step {
    const struct plan *plan;
    struct plan_result *results;
};

/* Step n waits in steps[n % DEVICE_STEPS_IN_FLIGHT]. */
struct cpu_queue {
    struct cpu_step steps[DEVICE_STEPS_IN_FLIGHT];
    uint32_t experts_read[DEVICE_STEPS_IN_FLIGHT]; /* by each step, once it has finished */
    atomic_uint launched;
    atomic_uint finished;
    unsigned reported;
    atomic_bool closing;
    struct doorbell changed;
    pthread_t thread;
    bool has_thread;
};

struct cpu {
    struct device device;
    struct device_config config; /* with the default thread count resolved */
    const struct simd *simd;
    struct cpu_queue queue;
    struct thread_pool *thread_pool;
    struct kv_store store;

    struct arena arena;
    struct compiled compiled;
    struct rows *values;    /* where each value of the compiled program lies */
    struct weight *weights; /* by weight_id */

    struct workspace workspace; /* what steps will touch */
    struct workspace weight_memory;

    struct cpu_step step;
    uint32_t experts_read; /* so far in the step */
    int32_t *last_tokens;  /* of each slot */

    struct token *tokens; /* one for each row of the step */
    struct gemm_memory *gemm_memory;
    struct rows router_logits;
    struct attention *attention;
    struct sampler *sampler;
};

/* How many rows the value has in the running step, not counting picks. */
static inline uint32_t cpu_row_count(const struct cpu *cpu, value_id value)
{
    const struct plan *plan = cpu->step.plan;
    return cpu->compiled.program.values[value].rows == ROWS_TOKENS ? plan->token_count
                                                                   : plan->sample_count;
}

static inline uint32_t cpu_width(const struct cpu *cpu, value_id value)
{
    return cpu->compiled.program.values[value].width;
}

/* An explicit 16-bit dtype makes the CPU round the inputs of FP8 matmuls, as a GPU does. */
static inline bool cpu_rounds_inputs(const struct cpu *cpu)
{
    return !cpu->config.dtype_is_auto && cpu->config.dtype != DTYPE_FLOAT32;
}

static inline struct cpu *cpu_of(struct device *device)
{
    return (struct cpu *)device;
}
