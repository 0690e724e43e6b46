/* The token table and its hash index. */
#include "text/tokenizer/vocabulary.h"

#include <xxhash.h>

#include "runtime/integer.h"
#include "text/tokenizer/fields.h"

enum {
    SPELLING_MAX_BYTES = 1 << 14,
};

/* The slot that holds this spelling, or the empty one where it belongs. */
static uint32_t *slot_find(const struct vocabulary *vocabulary, const char *spelling, size_t size)
{
    for (size_t at = XXH3_64bits(spelling, size);; at++) {
        uint32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (!*slot)
            return slot;
        const struct token *token = &vocabulary->tokens[*slot - 1];
        if (token->spelling_size == size && memcmp(token->spelling, spelling, size) == 0)
            return slot;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size)
{
    return (int32_t)*slot_find(vocabulary, spelling, size) - 1;
}

bool vocabulary_add(struct vocabulary *vocabulary, int32_t id, struct piece spelling,
                    struct arena *arena, struct error *error)
{
    struct token *token = &vocabulary->tokens[id];
    if (token->spelling)
        return error_set(error, TROUPE_CORRUPT, "\"%.60s\" and \"%.60s\" both have id %d",
                         token->spelling, spelling.bytes, id);
    if (spelling.size > SPELLING_MAX_BYTES)
        return error_set(error, TROUPE_UNSUPPORTED, "token %d is over %d bytes long", id,
                         SPELLING_MAX_BYTES);
    token->spelling = arena_copy(arena, spelling.bytes, spelling.size);
    if (!token->spelling)
        return error_no_memory(error);
    token->spelling_size = (uint32_t)spelling.size;
    vocabulary->longest_bytes = MAX(vocabulary->longest_bytes, token->spelling_size);
    *slot_find(vocabulary, spelling.bytes, spelling.size) = (uint32_t)id + 1;
    vocabulary->count = MAX(vocabulary->count, (uint32_t)id + 1);
    return true;
}

bool vocabulary_load(struct vocabulary *vocabulary, const json_t *model, size_t spare,
                     struct arena *arena, struct error *error)
{
    json_t *entries = json_object_get(model, "vocab");
    if (json_object_size(entries) == 0)
        return error_set(error, TROUPE_CORRUPT, "\"vocab\" must map tokens to their ids");

    const char *key;
    json_t *value;
    size_t id_end = json_object_size(entries);
    json_object_foreach(entries, key, value)
    {
        if (field_id(value) < 0)
            return error_set(error, TROUPE_CORRUPT,
                             "the id of \"%.60s\" must be a whole number from 0 to %d", key,
                             TOKEN_ID_END - 1);
        id_end = MAX(id_end, (size_t)field_id(value) + 1);
    }

    vocabulary->model_count = (uint32_t)json_object_size(entries);
    vocabulary->slot_mask = power_of_two_at_least(2 * (vocabulary->model_count + spare)) - 1;
    vocabulary->slots = arena_new(arena, vocabulary->slot_mask + 1, sizeof *vocabulary->slots);
    vocabulary->tokens = arena_new(arena, id_end + spare, sizeof *vocabulary->tokens);
    if (arena->failed)
        return error_no_memory(error);

    json_object_foreach(entries, key, value)
    {
        int32_t id = field_id(value);
        struct piece spelling = {.bytes = key, .size = strlen(key)};
        if (!vocabulary_add(vocabulary, id, spelling, arena, error))
            return false;
        vocabulary->tokens[id].in_model = true;
    }
    return true;
}
