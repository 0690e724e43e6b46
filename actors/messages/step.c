/* Lays out a step's arrays, each at its largest, in one block whose pages cost nothing until used.
 */
#include "actors/messages/step.h"

#include <stdalign.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

struct layout {
    char *base; /* NULL while only measuring */
    size_t size;
};

static void *layout_add(struct layout *layout, size_t count, size_t size)
{
    void *array = layout->base ? layout->base + layout->size : NULL;
    layout->size += round_up(count * size, alignof(max_align_t));
    return array;
}

struct plan step_largest_plan(const struct limits *limits)
{
    const struct device_limits *most = &limits->step;
    return (struct plan){
        .copy_count = 2 * limits->swap_blocks, /* swap can be filled, and emptied, once in a step */
        .span_count = most->max_batch,
        .token_count = most->step_tokens,
        .block_count = MIN((uint64_t)most->max_batch * limits_table_blocks(limits), UINT32_MAX),
        .sample_count = most->max_samples,
        .bias_count = most->max_biases,
        .mask_word_count = most->max_batch * most->mask_words,
        .history_count = most->max_context,
    };
}

static struct step step_lay_out(struct layout *layout, const struct limits *limits)
{
    struct plan most = step_largest_plan(limits);
    struct step step = {0};
    layout_add(layout, 1, sizeof step);
    step.plan.copies = layout_add(layout, most.copy_count, sizeof *step.plan.copies);
    step.plan.spans = layout_add(layout, most.span_count, sizeof *step.plan.spans);
    step.plan.tokens = layout_add(layout, most.token_count, sizeof *step.plan.tokens);
    step.plan.blocks = layout_add(layout, most.block_count, sizeof *step.plan.blocks);
    step.plan.samples = layout_add(layout, most.sample_count, sizeof *step.plan.samples);
    step.plan.biases = layout_add(layout, most.bias_count, sizeof *step.plan.biases);
    step.plan.masks = layout_add(layout, most.mask_word_count, sizeof *step.plan.masks);
    step.plan.history = layout_add(layout, most.history_count, sizeof *step.plan.history);
    step.results =
        layout_add(layout, (size_t)most.sample_count * limits->ranks, sizeof *step.results);
    step.result_infos = layout_add(layout, most.sample_count, sizeof *step.result_infos);
    return step;
}

struct step *step_new(const struct limits *limits, const troupe_allocator *allocator)
{
    struct layout measured = {0};
    step_lay_out(&measured, limits);
    struct step *step = allocator_new_aligned(allocator, measured.size, 1);
    if (step)
        *step = step_lay_out(&(struct layout){.base = (char *)step}, limits);
    return step;
}

void step_free(struct step *step, const troupe_allocator *allocator)
{
    allocator_free_aligned(allocator, step);
}
