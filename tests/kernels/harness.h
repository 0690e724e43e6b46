/* A toy on an open device, and the plans to drive it with. Any failure fails the test.
 *
 * A test names blocks as if there were one cache. At launch, the harness turns each into one block
 * of every cache, and lists an unused block in place of the blocks that have left a window. */
#pragma once

#include "runtime/arena.h"
#include "runtime/doorbell.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/target.h"

enum {
    HARNESS_MAX_COPIES = 64,
    HARNESS_MAX_BIASES = 1024,
};

struct harness_options {
    uint32_t max_context;
    uint32_t max_batch;
    uint32_t step_tokens;     /* and as many samples */
    uint32_t block_size;      /* Default: 16 */
    uint32_t threads;         /* Default: 2 */
    uint32_t drawable_tokens; /* Default: all */
    const troupe_allocator *allocator;
};

struct harness_step {
    struct plan plan;
    struct plan_result *results;
};

struct harness {
    const struct toy *toy;
    struct device *device;
    struct device_config config;
    struct program program;
    struct doorbell woken;
    struct arena arena;
    uint32_t table_blocks; /* also the number of swap blocks */
    uint32_t *tables;      /* one for each slot, shuffled over the whole pool */
    struct harness_step steps[DEVICE_STEPS_IN_FLIGHT];
    struct harness_step *step; /* the one being written */
    uint32_t launched;
    uint32_t finished;
};

/* The toy as this target will hold it. Skips the test if the target is absent. */
struct toy *harness_toy(const struct target *target, const struct toy_design *design);
/* What this target rounds when it runs the toy. */
struct rounding harness_rounding(const struct target *target, const struct toy *toy);

static inline uint32_t target_length(const struct target *target, const struct toy_design *design)
{
    return target_is_gpu(target) ? design->gpu_length : design->cpu_length;
}

void harness_open(struct harness *harness, const struct target *target, const struct toy *toy,
                  struct harness_options options);
/* For a test that expects failure. Close the harness either way. */
bool harness_try_open(struct harness *harness, const struct target *target, const struct toy *toy,
                      struct harness_options options, struct error *error);
void harness_close(struct harness *harness);

static inline uint32_t *harness_table(const struct harness *harness, uint32_t slot)
{
    return harness->tables + (size_t)slot * harness->table_blocks;
}

/* Starts an empty plan, which the calls below add to. */
struct plan *harness_begin(struct harness *harness);
void harness_add_span(struct harness *harness, uint32_t slot, uint32_t position,
                      const int32_t *tokens, uint32_t count);
/* A greedy draw after the latest span's token at `offset`, for the caller to change. */
struct plan_sample *harness_add_sample(struct harness *harness, uint32_t offset);
void harness_add_copy(struct harness *harness, uint32_t block, uint32_t swap_block, bool to_swap);
void harness_launch(struct harness *harness);

/* The oldest step's results, which last until the second harness_begin after its own. */
const struct plan_result *harness_wait(struct harness *harness);
/* Launches and waits. */
const struct plan_result *harness_run(struct harness *harness);

/* Fills the whole KV pool with NaN, if the toy has a TOY_POISON. It overwrites swap block 0. */
void harness_poison(struct harness *harness);
