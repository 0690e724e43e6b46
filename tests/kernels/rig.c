/* Drives a device through its table of operations alone. */
#include "tests/kernels/rig.h"

#include <string.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "tests/kernels/format.h"

struct toy *rig_toy(const struct target *target, const struct toy_design *design)
{
    target_backend(target);
    struct toy *toy = toy_new(design, target_is_gpu(target) ? target->dtype : DTYPE_FLOAT32);
    if (design->format)
        format_apply_to_all(design->format, toy);
    return toy;
}

struct rounding rig_rounding(const struct target *target, const struct toy *toy)
{
    bool is_in_pairs =
        strcmp(target->kernels, "avx512bf16") == 0 && toy->design.stored == DTYPE_BFLOAT16;
    bool is_portable_gpu = target_is_gpu(target) && strcmp(target->kernels, "portable") == 0;
    bool has_fp8 = false;
    for (size_t i = 0; i < TOY_WEIGHTS; i++)
        has_fp8 |= toy->weights[i].is_fp8;
    return (struct rounding){
        .activations = is_in_pairs ? DTYPE_BFLOAT16 : toy->held,
        .fp8_inputs = has_fp8 && target->dtype != DTYPE_FLOAT32 && !is_portable_gpu,
        .fp8_kv = toy->design.kv_is_fp8,
    };
}

static void wake(void *context)
{
    doorbell_ring(context);
}

static void warning_show(void *context, troupe_log_level level, const char *message)
{
    (void)context;
    if (level <= TROUPE_LOG_WARNING)
        cr_log_warn("the device says: %s", message);
}

/* No slot has it. */
static uint32_t spare_block(const struct rig *rig)
{
    return rig->table_blocks * rig->config.limits.max_batch;
}

static void plans_allocate(struct rig *rig)
{
    const struct device_limits *limits = &rig->config.limits;
    struct arena *arena = &rig->arena;
    uint32_t blocks = spare_block(rig);
    size_t caches = limits->caches.count;
    for (struct rig_step *step = rig->steps; step < rig->steps + DEVICE_STEPS_IN_FLIGHT; step++) {
        struct plan *plan = &step->plan;
        plan->copies = arena_new(arena, caches * RIG_MAX_COPIES, sizeof *plan->copies);
        plan->spans = arena_new(arena, limits->max_batch, sizeof *plan->spans);
        plan->tokens = arena_new(arena, limits->step_tokens, sizeof *plan->tokens);
        plan->blocks = arena_new(arena, caches * blocks, sizeof *plan->blocks);
        plan->samples = arena_new(arena, limits->max_samples, sizeof *plan->samples);
        plan->biases = arena_new(arena, limits->max_biases, sizeof *plan->biases);
        plan->masks =
            arena_new(arena, (size_t)limits->max_batch * limits->mask_words, sizeof *plan->masks);
        plan->history = arena_new(arena, limits->max_context, sizeof *plan->history);
        step->results = arena_new(arena, limits->max_samples, sizeof *step->results);
    }
    rig->tables = arena_new(arena, blocks, sizeof *rig->tables);
    cr_assert(!arena->failed);
    for (uint32_t i = 0; i < blocks; i++) {
        uint32_t other = draw_bits(blocks, i) % (i + 1);
        rig->tables[i] = rig->tables[other];
        rig->tables[other] = i;
    }
}

bool rig_try_open(struct rig *rig, const struct target *target, const struct toy *toy,
                  struct rig_options options, struct error *error)
{
    struct backend backend = target_backend(target);
    *rig = (struct rig){.toy = toy, .arena.allocator = &allocator_system};
    rig->program = toy_program(toy, &rig->arena);
    rig->config = (struct device_config){
        .ordinal = backend.ordinal,
        .program = &rig->program,
        .limits = {.block_size = options.block_size ? options.block_size : 16,
                   .max_context = options.max_context,
                   .max_batch = options.max_batch,
                   .step_tokens = options.step_tokens,
                   .max_samples = options.step_tokens,
                   .max_biases = RIG_MAX_BIASES,
                   .mask_words = (toy->shape.vocabulary + 31) / 32,
                   .caches = rig->program.caches},
        .drawable_tokens =
            options.drawable_tokens ? options.drawable_tokens : toy->shape.vocabulary,
        .dtype = target->dtype,
        .kv_is_fp8 = toy->design.kv_is_fp8,
        .kernels = target->kernels,
        .threads = options.threads ? options.threads : 2,
        .allocator = options.allocator ? options.allocator : &allocator_system,
        .log.write = warning_show,
        .wake = wake,
        .wake_context = &rig->woken,
    };
    rig->table_blocks = divide_up(options.max_context, rig->config.limits.block_size);
    plans_allocate(rig);

    const struct device_ops *ops = backend.ops;
    uint32_t caches = rig->program.caches.count;
    rig->device = ops->open(&rig->config, error);
    bool is_open = rig->device;
    for (weight_id i = 0; is_open && i < rig->program.weight_count; i++)
        is_open = ops->weight_load(rig->device, i, program_source(&rig->program, i), error);
    return is_open &&
           ops->kv_allocate(rig->device, caches * (spare_block(rig) + 1),
                            caches * rig->table_blocks, error) &&
           ops->warm_up(rig->device, error);
}

void rig_open(struct rig *rig, const struct target *target, const struct toy *toy,
              struct rig_options options)
{
    struct error error;
    if (rig_try_open(rig, target, toy, options, &error))
        return;
    rig_close(rig);
    if (!target_is_gpu(target) && error.status == TROUPE_UNSUPPORTED)
        cr_skip_test("%s", error.message);
    cr_assert_fail("%s: %s", toy->design.name, error.message);
}

void rig_close(struct rig *rig)
{
    if (rig->device)
        rig->device->ops->close(rig->device);
    arena_free(&rig->arena);
}

struct plan *rig_begin(struct rig *rig)
{
    rig->step = &rig->steps[rig->launched % DEVICE_STEPS_IN_FLIGHT];
    struct plan *plan = &rig->step->plan;
    plan->copy_count = plan->span_count = plan->token_count = plan->block_count = 0;
    plan->sample_count = plan->bias_count = plan->mask_word_count = plan->history_count = 0;
    return plan;
}

void rig_add_span(struct rig *rig, uint32_t slot, uint32_t position, const int32_t *tokens,
                  uint32_t count)
{
    struct plan *plan = &rig->step->plan;
    uint32_t blocks = ((position + count - 1) >> __builtin_ctz(rig->config.limits.block_size)) + 1;
    plan->spans[plan->span_count++] =
        (struct plan_span){slot, position, plan->token_count, count, plan->block_count};
    memcpy(plan->tokens + plan->token_count, tokens, count * sizeof *tokens);
    memcpy(plan->blocks + plan->block_count, rig_table(rig, slot), blocks * sizeof *plan->blocks);
    plan->token_count += count;
    plan->block_count += blocks;
}

struct plan_sample *rig_add_sample(struct rig *rig, uint32_t offset)
{
    struct plan *plan = &rig->step->plan;
    const struct plan_span *span = &plan->spans[plan->span_count - 1];
    /* Not a token or a number, so a result that the device leaves alone fails. */
    memset(&rig->step->results[plan->sample_count], 0xFF, sizeof(struct plan_result));
    struct plan_sample *sample = &plan->samples[plan->sample_count++];
    *sample = (struct plan_sample){
        .row = span->first_token + offset,
        .slot = span->slot,
        .given_token = PLAN_TOKEN_DRAWN,
        .top_p = 1,
    };
    return sample;
}

void rig_add_copy(struct rig *rig, uint32_t block, uint32_t swap_block, bool to_swap)
{
    struct plan *plan = &rig->step->plan;
    plan->copies[plan->copy_count++] = (struct plan_copy){block, swap_block, to_swap};
}

/* Cache 0 goes last, as its entries take the place of the test's. */
static void blocks_expand(const struct rig *rig, struct plan *plan)
{
    const struct cache_set *caches = &rig->program.caches;
    for (uint32_t cache = caches->count; cache-- > 0;) {
        uint32_t *blocks = plan->blocks + (size_t)cache * plan->block_count;
        for (uint32_t i = 0; i < plan->block_count; i++)
            blocks[i] = plan->blocks[i] * caches->count + cache;
        for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
             span++) {
            uint32_t start = window_start(span->position, caches->windows[cache]);
            for (uint32_t i = 0; i < start / rig->config.limits.block_size; i++)
                blocks[span->first_block + i] = spare_block(rig) * caches->count;
        }
        for (uint32_t i = 0; i < plan->copy_count; i++) {
            struct plan_copy copy = plan->copies[i];
            plan->copies[cache * plan->copy_count + i] =
                (struct plan_copy){copy.block * caches->count + cache,
                                   copy.swap_block * caches->count + cache, copy.to_swap};
        }
    }
    plan->copy_count *= caches->count;
}

void rig_launch(struct rig *rig)
{
    blocks_expand(rig, &rig->step->plan);
    rig->device->ops->launch(rig->device, &rig->step->plan, rig->step->results);
    rig->launched++;
}

const struct plan_result *rig_wait(struct rig *rig)
{
    uint64_t interval_ns = rig->device->info.poll_interval_ns;
    for (;;) {
        struct error error;
        uint32_t seen = doorbell_count(&rig->woken);
        enum device_poll state = rig->device->ops->poll(rig->device, &error);
        if (state == DEVICE_DONE)
            return rig->steps[rig->finished++ % DEVICE_STEPS_IN_FLIGHT].results;
        if (state == DEVICE_FAILED)
            cr_assert_fail("%s, step %u: %s", rig->toy->design.name, rig->finished, error.message);
        doorbell_wait(&rig->woken, seen, interval_ns ? clock_now_ns() + interval_ns : CLOCK_NEVER);
    }
}

const struct plan_result *rig_run(struct rig *rig)
{
    rig_launch(rig);
    return rig_wait(rig);
}

/* Poisons one block by running it, and the rest by copying that one. */
void rig_poison(struct rig *rig)
{
    if (rig->toy->design.tied_head)
        return;
    const struct device_limits *limits = &rig->config.limits;
    for (uint32_t i = 0; i < MIN(limits->block_size, limits->max_context); i++) {
        rig_begin(rig);
        rig_add_span(rig, 0, i, &(int32_t){TOY_POISON}, 1);
        rig_run(rig);
    }
    struct plan *plan = rig_begin(rig);
    rig_add_copy(rig, rig->tables[0], 0, true);
    for (uint32_t block = 0; block <= spare_block(rig); block++) {
        if (plan->copy_count == RIG_MAX_COPIES) {
            rig_run(rig);
            plan = rig_begin(rig);
        }
        rig_add_copy(rig, block, 0, false);
    }
    rig_add_span(rig, limits->max_batch - 1, 1, &(int32_t){0}, 1);
    rig_add_sample(rig, 0);
    cr_expect(rig_run(rig)->token == PLAN_TOKEN_NOT_FINITE,
              "%s: NaN copied into the cache did not reach the logits", rig->toy->design.name);
}
