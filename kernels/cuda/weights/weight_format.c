/* Kernels take a scale for each aligned run of 32, 64 or 128 inputs. Where a checkpoint's groups
 * are not such runs, under activation order or in a shard that cuts them, the inputs are sorted by
 * group, and each group is padded to whole runs. */
#include "kernels/cuda/weights/weight_format.h"

#include "kernels/cuda/step.h"
#include "runtime/integer.h"

enum {
    /* Padded widths differ from layer to layer, and each has to be tried on cuBLASLt. */
    WIDTHS_PER_DOUBLING = 16, /* to each doubling */
};

static enum format format_of(const struct tensor *tensor)
{
    if (tensor->quantized.packing == PACKING_NONE)
        return FORMAT_DTYPE;
    return tensor->quantized.packing == PACKING_FP8 ? FORMAT_FP8 : FORMAT_4_BIT;
}

static uint32_t group_of(const struct tensor *tensor, uint32_t column)
{
    return quantized_group(&tensor->quantized, tensor_first_column(tensor) + column);
}

static bool parts_agree(const struct tensor *a, const struct tensor *b)
{
    if (format_of(a) != format_of(b))
        return false;
    for (uint32_t i = 0; format_of(a) != FORMAT_DTYPE && i < a->columns; i++) {
        if (group_of(a, i) != group_of(b, i))
            return false;
    }
    return true;
}

static bool runs_are_whole(const struct tensor *tensor, uint32_t shift)
{
    for (uint32_t i = 0; i < tensor->columns; i++) {
        if (group_of(tensor, i) != group_of(tensor, i >> shift << shift))
            return false;
    }
    return true;
}

static uint32_t least_shift(enum format format)
{
    return format == FORMAT_FP8 ? CHUNK_SHIFT : LEAST_GROUP_SHIFT;
}

/* Takes the longest runs that the stored order allows, if it allows any. */
static bool order_keep(struct weight_format *chosen, const struct tensor *tensor)
{
    chosen->inputs = round_up(tensor->columns, CHUNK_INPUTS);
    chosen->group_shift = WHOLE_ROW_SHIFT;
    if (chosen->format == FORMAT_FP8 && runs_are_whole(tensor, WHOLE_ROW_SHIFT))
        return true;
    for (uint32_t shift = CHUNK_SHIFT; shift >= least_shift(chosen->format); shift--) {
        chosen->group_shift = shift;
        if (runs_are_whole(tensor, shift))
            return true;
    }
    return false;
}

static uint64_t padded_width(const uint32_t *sizes, uint32_t group_count, uint32_t shift)
{
    uint64_t width = 0;
    for (uint32_t group = 0; group < group_count; group++)
        width += round_up(sizes[group], 1U << shift);
    return width;
}

/* Short runs need less padding, and long ones fewer scales. */
static uint32_t shift_choose(enum format format, const uint32_t *sizes, uint32_t group_count)
{
    uint32_t best = CHUNK_SHIFT;
    uint64_t least_bytes = UINT64_MAX;
    for (uint32_t shift = CHUNK_SHIFT; shift >= least_shift(format); shift--) {
        uint64_t width = padded_width(sizes, group_count, shift);
        uint64_t bytes = width / 2 + (width >> shift) * sizeof(float);
        best = bytes < least_bytes ? shift : best;
        least_bytes = MIN(bytes, least_bytes);
    }
    return best;
}

static bool order_sort(struct weight_format *chosen, const struct tensor *tensor,
                       struct arena *arena)
{
    uint32_t group_count = quantized_group_count(&tensor->quantized);
    uint32_t *sizes = arena_new(arena, group_count, sizeof *sizes);
    uint32_t *places = arena_new(arena, group_count, sizeof *places);
    if (arena->failed)
        return false;
    for (uint32_t i = 0; i < tensor->columns; i++)
        sizes[group_of(tensor, i)]++;
    chosen->group_shift = shift_choose(chosen->format, sizes, group_count);
    for (uint32_t group = 1; group < group_count; group++)
        places[group] = places[group - 1] + round_up(sizes[group - 1], 1U << chosen->group_shift);

    uint64_t width = padded_width(sizes, group_count, chosen->group_shift);
    uint64_t multiple =
        width > chosen->inputs ? power_of_two_at_least(width) / WIDTHS_PER_DOUBLING : 0;
    chosen->inputs = round_up(width, MAX(multiple, CHUNK_INPUTS));
    chosen->order = arena_new(arena, chosen->inputs, sizeof *chosen->order);
    if (!chosen->order)
        return false;
    for (uint32_t i = 0; i < chosen->inputs; i++)
        chosen->order[i] = NO_COLUMN;
    for (uint32_t i = 0; i < tensor->columns; i++)
        chosen->order[places[group_of(tensor, i)]++] = (int32_t)i;
    return true;
}

bool weight_format_choose(struct weight_format *chosen, const struct weight_source *source,
                          struct arena *arena, struct error *error)
{
    const struct tensor *first = source->parts;
    *chosen =
        (struct weight_format){FORMAT_DTYPE, .inputs = round_up(first->columns, WIDTH_MULTIPLE)};
    if (source->rounds_to_fp8) {
        *chosen = (struct weight_format){FORMAT_FP8, round_up(first->columns, CHUNK_INPUTS),
                                         .group_shift = WHOLE_ROW_SHIFT};
        return true;
    }
    for (uint32_t part = 1; part < source->part_count; part++)
        chosen->is_widened |= !parts_agree(first, &source->parts[part]);
    if (chosen->is_widened || format_of(first) == FORMAT_DTYPE)
        return true;
    chosen->format = format_of(first);
    return order_keep(chosen, first) || order_sort(chosen, first, arena) || error_no_memory(error);
}
