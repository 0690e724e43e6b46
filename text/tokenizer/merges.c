/* Reads the model's "merges". */
#include "text/tokenizer/merges.h"

#include "runtime/integer.h"
#include "text/tokenizer/fields.h"

/* A rule is "left right" or ["left", "right"]. */
static bool halves_read(const json_t *rule, struct piece halves[2])
{
    if (json_is_string(rule)) {
        struct piece both = {.bytes = json_string_value(rule), .size = json_string_length(rule)};
        const char *space = memchr(both.bytes, ' ', both.size);
        if (!space)
            return false;
        halves[0] = piece_slice(both, 0, (size_t)(space - both.bytes));
        halves[1] = piece_slice(both, halves[0].size + 1, both.size);
        return !memchr(halves[1].bytes, ' ', halves[1].size);
    }
    for (size_t i = 0; i < 2; i++) {
        const json_t *half = json_array_get(rule, i);
        halves[i] =
            (struct piece){.bytes = json_string_value(half), .size = json_string_length(half)};
    }
    return json_array_size(rule) == 2 && halves[0].bytes && halves[1].bytes;
}

static bool token_require(const struct vocabulary *vocabulary, const char *spelling, size_t size,
                          int32_t *id, struct error *error)
{
    *id = vocabulary_find(vocabulary, spelling, size);
    return *id >= 0 || error_set(error, TROUPE_CORRUPT, "\"%.*s\" is not in the vocabulary",
                                 (int)MIN(size, 60), spelling);
}

static bool merge_add(struct merges *merges, const json_t *rule, uint32_t rank,
                      const struct vocabulary *vocabulary, struct buffer *joined,
                      struct error *error)
{
    struct piece halves[2];
    if (!halves_read(rule, halves))
        return error_set(error, TROUPE_CORRUPT, "expected two tokens");
    buffer_truncate(joined, 0);
    buffer_append(joined, halves[0].bytes, halves[0].size);
    if (!buffer_append(joined, halves[1].bytes, halves[1].size))
        return error_no_memory(error);

    struct merge merge = {.rank = rank};
    if (!token_require(vocabulary, halves[0].bytes, halves[0].size, &merge.left, error) ||
        !token_require(vocabulary, halves[1].bytes, halves[1].size, &merge.right, error) ||
        !token_require(vocabulary, joined->bytes, joined->size, &merge.joined, error))
        return false;
    *merges_find(merges, merge.left, merge.right) = merge;
    if (halves[0].size && halves[1].size) {
        uint8_t last = (uint8_t)halves[0].bytes[halves[0].size - 1];
        uint8_t first = (uint8_t)halves[1].bytes[0];
        merges->boundaries[last][first / 64] |= UINT64_C(1) << first % 64;
    }
    return true;
}

bool merges_load(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct arena *arena, struct error *error)
{
    const json_t *rules;
    if (!field_array(model, "merges", &rules, error))
        return false;
    merges->slot_mask = power_of_two_at_least(2 * json_array_size(rules)) - 1;
    merges->slots = arena_new(arena, merges->slot_mask + 1, sizeof *merges->slots);
    if (!merges->slots)
        return error_no_memory(error);

    struct buffer joined = {.allocator = arena->allocator};
    bool loaded = true;
    for (uint32_t i = 0; loaded && i < json_array_size(rules); i++) {
        loaded = merge_add(merges, json_array_get(rules, i), i + 1, vocabulary, &joined, error) ||
                 error_wrap(error, "merges[%u]", i);
    }
    buffer_free(&joined);
    return loaded;
}
