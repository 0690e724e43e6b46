/* Lays out a step's arrays, each at its largest, in one block whose pages cost nothing until used.
 */
#include "actors/step.h"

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

static struct step step_lay_out(struct layout *layout, const struct limits *limits)
{
    const struct device_limits *most = &limits->step;
    size_t table_blocks = (size_t)most->max_batch * limits_table_blocks(limits);
    size_t results = (size_t)most->max_samples * limits->ranks;
    struct step step = {0};
    layout_add(layout, 1, sizeof step);
    /* Swap can be filled, and emptied, once in a step. */
    step.plan.copies =
        layout_add(layout, 2 * (size_t)limits->swap_blocks, sizeof *step.plan.copies);
    step.plan.spans = layout_add(layout, most->max_batch, sizeof *step.plan.spans);
    step.plan.tokens = layout_add(layout, most->step_tokens, sizeof *step.plan.tokens);
    step.plan.blocks = layout_add(layout, table_blocks, sizeof *step.plan.blocks);
    step.plan.samples = layout_add(layout, most->max_samples, sizeof *step.plan.samples);
    step.plan.biases = layout_add(layout, most->max_biases, sizeof *step.plan.biases);
    step.plan.history = layout_add(layout, most->max_context, sizeof *step.plan.history);
    step.results = layout_add(layout, results, sizeof *step.results);
    step.labels = layout_add(layout, most->max_samples, sizeof *step.labels);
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
