/* Allocates a step with each array at its largest. Pages that are never used cost nothing. */
#include "actors/messages/step.h"

#include <stdalign.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

struct bump_allocator {
    char *base; /* NULL while only measuring */
    size_t size;
};

static void *bump_allocate(struct bump_allocator *bump, size_t count, size_t size)
{
    void *array = bump->base ? bump->base + bump->size : NULL;
    bump->size += round_up(count * size, alignof(max_align_t));
    return array;
}

struct plan step_largest_plan(const struct limits *limits)
{
    const struct device_limits *largest = &limits->device;
    return (struct plan){
        /* Swap can be filled once, and emptied once, between two steps. */
        .copy_count = 2 * limits_swap_pool_blocks(limits),
        .span_count = largest->max_batch,
        .token_count = largest->step_tokens,
        .block_count = MIN((uint64_t)largest->max_batch * limits_table_blocks(limits), UINT32_MAX),
        .sample_count = largest->max_samples,
        .bias_count = largest->max_biases,
        .mask_word_count = largest->max_batch * largest->mask_words,
        .history_count = largest->max_context,
    };
}

static struct step step_arrays_allocate(struct bump_allocator *bump, const struct limits *limits)
{
    struct plan largest = step_largest_plan(limits);
    struct step step = {0};
    bump_allocate(bump, 1, sizeof step);
    step.plan.copies = bump_allocate(bump, largest.copy_count, sizeof *step.plan.copies);
    step.plan.spans = bump_allocate(bump, largest.span_count, sizeof *step.plan.spans);
    step.plan.tokens = bump_allocate(bump, largest.token_count, sizeof *step.plan.tokens);
    step.plan.blocks = bump_allocate(
        bump, (size_t)largest.block_count * limits->device.caches.count, sizeof *step.plan.blocks);
    step.plan.samples = bump_allocate(bump, largest.sample_count, sizeof *step.plan.samples);
    step.plan.biases = bump_allocate(bump, largest.bias_count, sizeof *step.plan.biases);
    step.plan.masks = bump_allocate(bump, largest.mask_word_count, sizeof *step.plan.masks);
    step.plan.history = bump_allocate(bump, largest.history_count, sizeof *step.plan.history);
    step.results =
        bump_allocate(bump, (size_t)largest.sample_count * limits->ranks, sizeof *step.results);
    step.result_infos = bump_allocate(bump, largest.sample_count, sizeof *step.result_infos);
    return step;
}

struct step *step_new(const struct limits *limits, const troupe_allocator *allocator)
{
    struct bump_allocator measured = {0};
    step_arrays_allocate(&measured, limits);
    struct step *step = allocator_new_aligned(allocator, measured.size, 1);
    if (step)
        *step = step_arrays_allocate(&(struct bump_allocator){.base = (char *)step}, limits);
    return step;
}

void step_free(struct step *step, const troupe_allocator *allocator)
{
    allocator_free_aligned(allocator, step);
}
