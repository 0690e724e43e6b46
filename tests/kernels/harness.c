/* Drives a device through its table of operations alone. */
#include "tests/kernels/harness.h"

#include <string.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "tests/kernels/format.h"

struct toy *harness_toy(const struct target *target, const struct toy_design *design)
{
    target_backend(target);
    struct toy *toy = toy_new(design, target_is_gpu(target) ? target->dtype : DTYPE_FLOAT32);
    if (design->format)
        format_apply_to_all(design->format, toy);
    return toy;
}

struct rounding harness_rounding(const struct target *target, const struct toy *toy)
{
    bool is_in_pairs =
        strcmp(target->kernels, "avx512bf16") == 0 && toy->design.stored == DTYPE_BFLOAT16;
    bool is_portable_gpu = target_is_gpu(target) && strcmp(target->kernels, "portable") == 0;
    bool has_fp8 = false;
    for (size_t i = 0; i < toy->weight_count; i++)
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

/* A warning makes Criterion exit with status 1. The mixed formats are meant to cause one. */
static void warning_show(void *context, troupe_log_level level, const char *message)
{
    (void)context;
    if (level <= TROUPE_LOG_WARNING && !strstr(message, "differ in their format or groups"))
        cr_log_warn("the device says: %s", message);
}

/* A block that is in no slot's table. */
static uint32_t unused_block(const struct harness *harness)
{
    return harness->table_blocks * harness->config.limits.max_batch;
}

static void plans_allocate(struct harness *harness)
{
    const struct device_limits *limits = &harness->config.limits;
    struct arena *arena = &harness->arena;
    uint32_t blocks = unused_block(harness);
    size_t caches = limits->caches.count;
    for (struct harness_step *step = harness->steps; step < harness->steps + DEVICE_STEPS_IN_FLIGHT;
         step++) {
        struct plan *plan = &step->plan;
        plan->copies = arena_new(arena, caches * HARNESS_MAX_COPIES, sizeof *plan->copies);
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
    harness->tables = arena_new(arena, blocks, sizeof *harness->tables);
    cr_assert(!arena->failed);
    for (uint32_t i = 0; i < blocks; i++) {
        uint32_t other = draw_bits(blocks, i) % (i + 1);
        harness->tables[i] = harness->tables[other];
        harness->tables[other] = i;
    }
}

bool harness_try_open(struct harness *harness, const struct target *target, const struct toy *toy,
                      struct harness_options options, struct error *error)
{
    struct backend backend = target_backend(target);
    *harness = (struct harness){.toy = toy, .arena.allocator = &allocator_system};
    harness->program = toy_program(toy, &harness->arena);
    harness->config = (struct device_config){
        .ordinal = backend.ordinal,
        .program = &harness->program,
        .limits = {.block_size = options.block_size ? options.block_size : 16,
                   .max_context = options.max_context,
                   .max_batch = options.max_batch,
                   .step_tokens = options.step_tokens,
                   .max_samples = options.step_tokens,
                   .max_biases = HARNESS_MAX_BIASES,
                   .mask_words = (toy->shape.vocabulary + 31) / 32,
                   .caches = harness->program.caches},
        .drawable_tokens =
            options.drawable_tokens ? options.drawable_tokens : toy->shape.vocabulary,
        .dtype = target->dtype,
        .kv_is_fp8 = toy->design.kv_is_fp8,
        .kernels = target->kernels,
        .threads = options.threads ? options.threads : 2,
        .allocator = options.allocator ? options.allocator : &allocator_system,
        .log.write = warning_show,
        .wake = wake,
        .wake_context = &harness->woken,
    };
    harness->table_blocks = divide_up(options.max_context, harness->config.limits.block_size);
    plans_allocate(harness);

    const struct device_ops *ops = backend.ops;
    uint32_t caches = harness->program.caches.count;
    harness->device = ops->open(&harness->config, error);
    bool is_open = harness->device;
    for (weight_id i = 0; is_open && i < harness->program.weight_count; i++)
        is_open = ops->weight_load(harness->device, i, program_source(&harness->program, i), error);
    return is_open &&
           ops->kv_allocate(harness->device, caches * (unused_block(harness) + 1),
                            caches * harness->table_blocks, error) &&
           ops->warm_up(harness->device, error);
}

void harness_open(struct harness *harness, const struct target *target, const struct toy *toy,
                  struct harness_options options)
{
    struct error error;
    if (harness_try_open(harness, target, toy, options, &error))
        return;
    harness_close(harness);
    if (!target_is_gpu(target) && error.status == TROUPE_UNSUPPORTED)
        cr_skip_test("%s", error.message);
    cr_assert_fail("%s: %s", toy->design.name, error.message);
}

void harness_close(struct harness *harness)
{
    if (harness->device)
        harness->device->ops->close(harness->device);
    arena_free(&harness->arena);
}

struct plan *harness_begin(struct harness *harness)
{
    harness->step = &harness->steps[harness->launched % DEVICE_STEPS_IN_FLIGHT];
    struct plan *plan = &harness->step->plan;
    plan->copy_count = plan->span_count = plan->token_count = plan->block_count = 0;
    plan->sample_count = plan->bias_count = plan->mask_word_count = plan->history_count = 0;
    return plan;
}

void harness_add_span(struct harness *harness, uint32_t slot, uint32_t position,
                      const int32_t *tokens, uint32_t count)
{
    struct plan *plan = &harness->step->plan;
    uint32_t blocks =
        ((position + count - 1) >> __builtin_ctz(harness->config.limits.block_size)) + 1;
    plan->spans[plan->span_count++] =
        (struct plan_span){slot, position, plan->token_count, count, plan->block_count};
    memcpy(plan->tokens + plan->token_count, tokens, count * sizeof *tokens);
    memcpy(plan->blocks + plan->block_count, harness_table(harness, slot),
           blocks * sizeof *plan->blocks);
    plan->token_count += count;
    plan->block_count += blocks;
}

struct plan_sample *harness_add_sample(struct harness *harness, uint32_t offset)
{
    struct plan *plan = &harness->step->plan;
    const struct plan_span *span = &plan->spans[plan->span_count - 1];
    /* Not a token or a number, so a result that the device leaves alone fails. */
    memset(&harness->step->results[plan->sample_count], 0xFF, sizeof(struct plan_result));
    struct plan_sample *sample = &plan->samples[plan->sample_count++];
    *sample = (struct plan_sample){
        .row = span->first_token + offset,
        .slot = span->slot,
        .given_token = PLAN_TOKEN_DRAWN,
        .top_p = 1,
    };
    return sample;
}

void harness_add_copy(struct harness *harness, uint32_t block, uint32_t swap_block, bool to_swap)
{
    struct plan *plan = &harness->step->plan;
    plan->copies[plan->copy_count++] = (struct plan_copy){block, swap_block, to_swap};
}

/* Cache 0 goes last, as its entries overwrite the test's own entries. */
static void blocks_expand(const struct harness *harness, struct plan *plan)
{
    const struct cache_set *caches = &harness->program.caches;
    for (uint32_t cache = caches->count; cache-- > 0;) {
        uint32_t *blocks = plan->blocks + (size_t)cache * plan->block_count;
        for (uint32_t i = 0; i < plan->block_count; i++)
            blocks[i] = plan->blocks[i] * caches->count + cache;
        for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
             span++) {
            uint32_t start = window_start(span->position, caches->windows[cache]);
            for (uint32_t i = 0; i < start / harness->config.limits.block_size; i++)
                blocks[span->first_block + i] = unused_block(harness) * caches->count;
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

void harness_launch(struct harness *harness)
{
    blocks_expand(harness, &harness->step->plan);
    harness->device->ops->launch(harness->device, &harness->step->plan, harness->step->results);
    harness->launched++;
}

const struct plan_result *harness_wait(struct harness *harness)
{
    uint64_t interval_ns = harness->device->info.poll_interval_ns;
    for (;;) {
        struct error error;
        uint32_t seen = doorbell_count(&harness->woken);
        enum device_poll state = harness->device->ops->poll(harness->device, &error);
        if (state == DEVICE_DONE)
            return harness->steps[harness->finished++ % DEVICE_STEPS_IN_FLIGHT].results;
        if (state == DEVICE_FAILED)
            cr_assert_fail("%s, step %u: %s", harness->toy->design.name, harness->finished,
                           error.message);
        doorbell_wait(&harness->woken, seen,
                      interval_ns ? clock_now_ns() + interval_ns : CLOCK_NEVER);
    }
}

const struct plan_result *harness_run(struct harness *harness)
{
    harness_launch(harness);
    return harness_wait(harness);
}

/* Poisons one block by running it, and the rest by copying that one. */
void harness_poison(struct harness *harness)
{
    if (harness->toy->design.tied_head)
        return;
    const struct device_limits *limits = &harness->config.limits;
    for (uint32_t i = 0; i < MIN(limits->block_size, limits->max_context); i++) {
        harness_begin(harness);
        harness_add_span(harness, 0, i, &(int32_t){TOY_POISON}, 1);
        harness_run(harness);
    }
    struct plan *plan = harness_begin(harness);
    harness_add_copy(harness, harness->tables[0], 0, true);
    for (uint32_t block = 0; block <= unused_block(harness); block++) {
        if (plan->copy_count == HARNESS_MAX_COPIES) {
            harness_run(harness);
            plan = harness_begin(harness);
        }
        harness_add_copy(harness, block, 0, false);
    }
    harness_add_span(harness, limits->max_batch - 1, 1, &(int32_t){0}, 1);
    harness_add_sample(harness, 0);
    cr_expect(harness_run(harness)->token == PLAN_TOKEN_NOT_FINITE,
              "%s: NaN copied into the cache did not reach the logits", harness->toy->design.name);
}
