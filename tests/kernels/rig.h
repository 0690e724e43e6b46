/* A toy on an open device, and the plans to drive it with. Any failure fails the test.
 *
 * A test names blocks of all layers. At launch, the rig turns each into one block of every cache,
 * and lists a spare block in place of those that have left a window. */
#pragma once

#include "runtime/arena.h"
#include "runtime/doorbell.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/target.h"

enum {
    RIG_MAX_COPIES = 64,
    RIG_MAX_BIASES = 1024,
};

struct rig_options {
    uint32_t max_context;
    uint32_t max_batch;
    uint32_t step_tokens;     /* and as many samples */
    uint32_t block_size;      /* Default: 16 */
    uint32_t threads;         /* Default: 2 */
    uint32_t drawable_tokens; /* Default: all */
    const troupe_allocator *allocator;
};

struct rig_step {
    struct plan plan;
    struct plan_result *results;
};

struct rig {
    const struct toy *toy;
    struct device *device;
    struct device_config config;
    struct program program;
    struct doorbell woken;
    struct arena arena;
    uint32_t table_blocks; /* also the number of swap blocks */
    uint32_t *tables;      /* one for each slot, shuffled over the whole pool */
    struct rig_step steps[DEVICE_STEPS_IN_FLIGHT];
    struct rig_step *step; /* the one being written */
    uint32_t launched;
    uint32_t finished;
};

/* The toy as this target will hold it. Skips the test if the target is absent. */
struct toy *rig_toy(const struct target *target, const struct toy_design *design);
/* What this target rounds when it runs the toy. */
struct rounding rig_rounding(const struct target *target, const struct toy *toy);

static inline uint32_t target_length(const struct target *target, const struct toy_design *design)
{
    return target_is_gpu(target) ? design->gpu_length : design->cpu_length;
}

void rig_open(struct rig *rig, const struct target *target, const struct toy *toy,
              struct rig_options options);
/* For a test that expects failure. Close the rig either way. */
bool rig_try_open(struct rig *rig, const struct target *target, const struct toy *toy,
                  struct rig_options options, struct error *error);
void rig_close(struct rig *rig);

static inline uint32_t *rig_table(const struct rig *rig, uint32_t slot)
{
    return rig->tables + (size_t)slot * rig->table_blocks;
}

/* Starts an empty plan, which the calls below add to. */
struct plan *rig_begin(struct rig *rig);
void rig_add_span(struct rig *rig, uint32_t slot, uint32_t position, const int32_t *tokens,
                  uint32_t count);
/* A greedy draw after the latest span's token at `offset`, for the caller to change. */
struct plan_sample *rig_add_sample(struct rig *rig, uint32_t offset);
void rig_add_copy(struct rig *rig, uint32_t block, uint32_t swap_block, bool to_swap);
void rig_launch(struct rig *rig);

/* The oldest step's results, which last until the second rig_begin after its own. */
const struct plan_result *rig_wait(struct rig *rig);
/* Launches and waits. */
const struct plan_result *rig_run(struct rig *rig);

/* Fills the whole KV pool with NaN, if the toy has a TOY_POISON. It overwrites swap block 0. */
void rig_poison(struct rig *rig);
