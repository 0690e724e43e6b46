/* The CPU device's state, which its files share. During a step, all of it but the step queue
 * belongs to the lead thread and to the tasks that the lead hands out. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cpu/kv_store.h"
#include "kernels/cpu/thread_pool.h"
#include "runtime/doorbell.h"

struct cpu_step {
    const struct plan *plan;
    struct plan_result *results;
};

/* Step n waits in steps[n % DEVICE_STEPS_IN_FLIGHT]. */
struct cpu_queue {
    struct cpu_step steps[DEVICE_STEPS_IN_FLIGHT];
    atomic_uint launched;
    atomic_uint finished;
    unsigned reported;
    atomic_bool closing;
    struct doorbell changed;
    pthread_t lead;
    bool has_lead;
};

struct cpu {
    struct device device;
    struct device_config config; /* with the default thread count resolved */
    const struct simd *simd;
    struct forward forward;
    struct cpu_queue queue;
    struct thread_pool *thread_pool;
    struct kv_store store;

    struct workspace workspace; /* what steps will touch */
    struct workspace weights;

    struct cpu_step step;
    /* One row for each of the step's tokens, or for each of its samples once `narrowed`. */
    struct rows residual;
    struct rows inner;
    uint32_t row_count;
    bool narrowed;
    int32_t *last_tokens; /* of each slot */

    struct tokens *tokens;
    struct projection *projection;
    struct attention *attention;
    struct sampler *sampler;
};

/* Asking for a 16-bit format asks for a GPU's rounding of the inputs to FP8 products. */
static inline bool cpu_rounds_inputs(const struct cpu *cpu)
{
    return !cpu->config.dtype_is_auto && cpu->config.dtype != DTYPE_FLOAT32;
}

static inline struct cpu *cpu_of(struct device *device)
{
    return (struct cpu *)device;
}
