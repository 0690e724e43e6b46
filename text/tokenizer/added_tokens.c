/* Reads added tokens into tries, and finds them in text. */
#include "text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "runtime/integer.h"
#include "text/tokenizer/fields.h"

enum {
    /* A search may walk this far from every byte of a text. */
    PATTERN_MAX_BYTES = 256,
};

struct added_node {
    struct added_node *child;
    struct added_node *sibling;
    const struct added_token *token; /* the token that ends here, or NULL */
    char byte;
};

/* ---- Loading -------------------------------------------------------------------------------- */

struct loader {
    struct added_tokens *added;
    const struct transforms *normalizer;
    struct transforms_scratch scratch;
    struct vocabulary *vocabulary;
    struct arena *arena;
    int32_t next_id;
};

static bool trie_add(struct added_trie *trie, const struct added_token *token, struct arena *arena)
{
    struct added_node **link = &trie->roots[(uint8_t)token->pattern.bytes[0]];
    for (size_t i = 0; i < token->pattern.size; i++) {
        while (*link && (*link)->byte != token->pattern.bytes[i])
            link = &(*link)->sibling;
        if (!*link)
            *link = arena_new(arena, 1, sizeof **link);
        if (!*link)
            return false;
        (*link)->byte = token->pattern.bytes[i];
        if (i + 1 == token->pattern.size)
            (*link)->token = token;
        link = &(*link)->child;
    }
    return true;
}

/* The `tokenizers` library numbers new tokens in order, whatever ids the file gives them. */
static bool id_assign(struct loader *loader, struct added_token *token, struct error *error)
{
    token->id = vocabulary_find(loader->vocabulary, token->pattern.bytes, token->pattern.size);
    if (token->id < 0) {
        token->id = loader->next_id;
        if (!vocabulary_add(loader->vocabulary, token->id, token->pattern, loader->arena, error))
            return false;
    }
    loader->next_id = MAX(loader->next_id, token->id + 1);
    return true;
}

static bool entry_load(struct loader *loader, const json_t *entry, struct error *error)
{
    struct added_tokens *added = loader->added;
    struct added_token *token = &added->list[added->count];
    bool is_special = false;
    if (!field_string(entry, "content", &token->pattern, error) ||
        !field_flag(entry, "special", &is_special, error) ||
        !field_flag(entry, "normalized", &token->is_normalized, error) ||
        !field_flag(entry, "single_word", &token->is_single_word, error) ||
        !field_flag(entry, "lstrip", &token->strips_left, error) ||
        !field_flag(entry, "rstrip", &token->strips_right, error))
        return false;
    if (token->pattern.size == 0)
        return error_set(error, TROUPE_CORRUPT, "\"content\" is empty");
    if (!id_assign(loader, token, error) ||
        (token->is_normalized &&
         !transforms_normalize(loader->normalizer, &token->pattern, &loader->scratch, error)))
        return false;
    if (token->pattern.size > PATTERN_MAX_BYTES)
        return error_set(error, TROUPE_UNSUPPORTED, "it is over %d bytes long", PATTERN_MAX_BYTES);

    struct token *known = &loader->vocabulary->tokens[token->id];
    known->is_added = true;
    known->is_special |= is_special;
    known->is_control |= is_special;
    added->count++;
    token->pattern.bytes = arena_copy(loader->arena, token->pattern.bytes, token->pattern.size);
    struct added_trie *trie = token->is_normalized ? &added->normalized : &added->raw;
    return (token->pattern.bytes && trie_add(trie, token, loader->arena)) || error_no_memory(error);
}

bool added_tokens_load(struct added_tokens *added, const json_t *entries,
                       const struct transforms *normalizer, struct vocabulary *vocabulary,
                       struct arena *arena, struct error *error)
{
    if (entries && !json_is_array(entries))
        return error_set(error, TROUPE_CORRUPT, "\"added_tokens\" must be a list");
    added->list = arena_new(arena, json_array_size(entries), sizeof *added->list);
    if (!added->list)
        return error_no_memory(error);

    struct loader loader = {
        .added = added,
        .normalizer = normalizer,
        .vocabulary = vocabulary,
        .arena = arena,
        .next_id = (int32_t)vocabulary->model_count,
    };
    transforms_scratch_init(&loader.scratch, arena->allocator);
    bool loaded = true;
    for (size_t i = 0; loaded && i < json_array_size(entries); i++) {
        loaded = entry_load(&loader, json_array_get(entries, i), error) ||
                 error_wrap(error, "added_tokens[%zu]", i);
    }
    transforms_scratch_free(&loader.scratch);
    return loaded;
}

/* ---- Searching ------------------------------------------------------------------------------ */

static bool is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits, connectors, joiners, and letters in circles or squares. */
static bool is_word(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D ||
           (code >= 0x24B6 && code <= 0x24E9) ||
           (code >= 0x1F130 && code < 0x1F190 && (code - 0x1F130) % 32 < 26);
}

static size_t character_before(struct piece text, size_t end)
{
    do
        end--;
    while ((text.bytes[end] & 0xC0) == 0x80);
    return end;
}

static bool stands_alone(struct piece text, size_t start, size_t end)
{
    return (start == 0 || !is_word(character_at(text.bytes + character_before(text, start)))) &&
           (end == text.size || !is_word(character_at(text.bytes + end)));
}

static const struct added_token *longest_at(const struct added_search *search, size_t start)
{
    struct piece text = search->text;
    const struct added_token *longest = NULL;
    bool has_caller_bytes = false;
    const struct added_node *node = search->trie->roots[(uint8_t)text.bytes[start]];
    for (size_t at = start; node && at < text.size;) {
        if (node->byte != text.bytes[at]) {
            node = node->sibling;
            continue;
        }
        has_caller_bytes |= text.from_caller && text.from_caller[at];
        if (node->token &&
            !(has_caller_bytes && search->vocabulary->tokens[node->token->id].is_control))
            longest = node->token;
        node = node->child;
        at++;
    }
    return longest;
}

static size_t blank_start(const struct added_search *search, size_t end)
{
    while (end > search->taken) {
        size_t previous = character_before(search->text, end);
        if (!is_space(character_at(search->text.bytes + previous)))
            break;
        end = previous;
    }
    return end;
}

/* The end is cached, so that tokens which are themselves blank do not each scan the same run. */
static size_t blank_end(struct added_search *search, size_t start)
{
    size_t end = MAX(start, search->blank_end);
    while (end < search->text.size && is_space(character_at(search->text.bytes + end)))
        end += character_size(search->text.bytes[end]);
    search->blank_end = end;
    return end;
}

int32_t added_search_next(struct added_search *search, struct piece *before)
{
    struct piece text = search->text;
    while (search->at < text.size) {
        size_t start = search->at;
        const struct added_token *token = longest_at(search, start);
        search->at += token ? token->pattern.size : 1;
        if (!token || (token->is_single_word && !stands_alone(text, start, search->at)))
            continue;
        if (token->strips_left)
            start = blank_start(search, start);
        *before = piece_slice(text, search->taken, MAX(start, search->taken));
        search->taken = token->strips_right ? blank_end(search, search->at) : search->at;
        return token->id;
    }
    *before = piece_slice(text, search->taken, text.size);
    return -1;
}
