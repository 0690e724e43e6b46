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

static enum format format_of(const struct weight_source *source, uint32_t part)
{
    enum packing packing = source->parts[part].quantized.packing;
    if (source->rounds_to_fp8 || packing == PACKING_FP8)
        return source->is_expert ? FORMAT_8_BIT : FORMAT_FP8;
    if (packing == PACKING_NONE)
        return FORMAT_DTYPE;
    return packing == PACKING_MXFP4 ? FORMAT_MXFP4 : FORMAT_4_BIT;
}

static uint32_t group_of(const struct tensor *tensor, uint32_t column)
{
    return quantized_group(&tensor->quantized, tensor_first_column(tensor) + column);
}

static bool parts_agree(const struct weight_source *source)
{
    const struct tensor *first = source->parts;
    bool has_groups = first->quantized.packing != PACKING_NONE;
    for (uint32_t part = 1; part < source->part_count; part++) {
        if (format_of(source, part) != format_of(source, 0))
            return false;
        for (uint32_t i = 0; has_groups && i < first->columns; i++) {
            if (group_of(first, i) != group_of(&source->parts[part], i))
                return false;
        }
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

static uint32_t most_shift(enum format format)
{
    return format == FORMAT_MXFP4 ? LEAST_GROUP_SHIFT : CHUNK_SHIFT;
}

/* Takes the longest runs that the stored order allows, if it allows any. */
static bool order_keep(struct weight_format *chosen, const struct tensor *tensor)
{
    chosen->inputs = round_up(tensor->columns, CHUNK_INPUTS);
    chosen->group_shift = WHOLE_ROW_SHIFT;
    bool is_fp8 = format_code_bits(chosen->format) == 8;
    if (is_fp8 &&
        (tensor->quantized.packing == PACKING_NONE || runs_are_whole(tensor, WHOLE_ROW_SHIFT)))
        return true;
    for (uint32_t shift = most_shift(chosen->format); shift >= least_shift(chosen->format);
         shift--) {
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
    for (uint32_t shift = most_shift(format); shift >= least_shift(format); shift--) {
        uint64_t width = padded_width(sizes, group_count, shift);
        uint64_t bytes = width / 2 + (width >> shift) * sizeof(float);
        best = bytes < least_bytes ? shift : best;
        least_bytes = MIN(bytes, least_bytes);
    }
    return best;
}

/* The number of columns in each group. */
static uint32_t *group_sizes(const struct tensor *tensor, struct arena *arena)
{
    uint32_t *sizes = arena_new(arena, quantized_group_count(&tensor->quantized), sizeof *sizes);
    for (uint32_t i = 0; sizes && i < tensor->columns; i++)
        sizes[group_of(tensor, i)]++;
    return sizes;
}

static bool order_sort(struct weight_format *chosen, const struct tensor *tensor,
                       struct arena *arena)
{
    uint32_t group_count = quantized_group_count(&tensor->quantized);
    const uint32_t *sizes = group_sizes(tensor, arena);
    if (!sizes)
        return false;
    chosen->is_reordered = true;
    chosen->group_shift = shift_choose(chosen->format, sizes, group_count);
    uint64_t width = padded_width(sizes, group_count, chosen->group_shift);
    uint64_t multiple =
        width > chosen->inputs ? power_of_two_at_least(width) / WIDTHS_PER_DOUBLING : 0;
    chosen->inputs = round_up(width, MAX(multiple, CHUNK_INPUTS));
    return true;
}

int32_t *weight_order_make(const struct weight_format *format, const struct tensor *tensor,
                           struct arena *arena)
{
    uint32_t *places = group_sizes(tensor, arena);
    int32_t *order = arena_new(arena, format->inputs, sizeof *order);
    if (arena->failed)
        return NULL;
    for (uint32_t group = 0, next = 0; group < quantized_group_count(&tensor->quantized); group++) {
        uint32_t size = places[group];
        places[group] = next;
        next += round_up(size, 1U << format->group_shift);
    }
    for (uint32_t i = 0; i < format->inputs; i++)
        order[i] = NO_COLUMN;
    for (uint32_t i = 0; i < tensor->columns; i++)
        order[places[group_of(tensor, i)]++] = (int32_t)i;
    return order;
}

static struct weight_format format_plain(const struct weight_source *source, bool is_widened)
{
    return (struct weight_format){FORMAT_DTYPE, padded(source->parts[0].columns),
                                  .is_widened = is_widened};
}

bool weight_format_choose(struct weight_format *chosen, const struct weight_source *source,
                          struct arena *arena)
{
    *chosen = format_plain(source, !parts_agree(source));
    if (!chosen->is_widened)
        chosen->format = format_of(source, 0);
    return chosen->format == FORMAT_DTYPE || order_keep(chosen, source->parts) ||
           order_sort(chosen, source->parts, arena);
}

/* A quick test of two experts, which may miss that their groups are equal. All experts of a shard
 * have the same columns. */
static bool experts_are_alike(const struct weight_source *a, const struct weight_source *b)
{
    for (uint32_t part = 0; part < a->part_count; part++) {
        const struct quantized *own = &a->parts[part].quantized;
        const struct quantized *other = &b->parts[part].quantized;
        if (format_of(a, part) != format_of(b, part) || own->groups != other->groups ||
            own->group_columns != other->group_columns)
            return false;
    }
    return true;
}

/* Shorter runs never need more padding. So every expert fits the shortest runs and the widest
 * inputs that any of them would choose alone. */
bool experts_format_choose(struct weight_format *chosen, const struct program_weight *experts,
                           uint32_t count, struct arena *arena)
{
    const struct weight_source *first = &experts->source;
    if (!weight_format_choose(chosen, first, arena))
        return false;
    for (uint32_t i = 1; i < count && !chosen->is_widened; i++) {
        struct weight_format own;
        if (experts_are_alike(first, &experts[i].source))
            continue;
        if (!weight_format_choose(&own, &experts[i].source, arena))
            return false;
        chosen->inputs = MAX(chosen->inputs, own.inputs);
        chosen->group_shift = MIN(chosen->group_shift, own.group_shift);
        chosen->is_reordered |= own.is_reordered;
        if (own.is_widened || own.format != chosen->format)
            *chosen = format_plain(first, true);
    }
    return true;
}
