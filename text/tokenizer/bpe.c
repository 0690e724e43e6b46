/* A word becomes one symbol for each character. Then the pair with the lowest-ranked rule, leftmost
 * first, is merged until no pair is left. Symbols are a linked list, and pairs wait in a heap.
 *
 * The list is merged and flushed at every boundary that no rule crosses, which keeps it short even
 * if the whole text is one word. Text with no such boundary is merged a window at a time. */
#include "text/tokenizer/bpe.h"

#include "runtime/integer.h"

enum {
    WINDOW_SYMBOLS = 2048,
};

struct symbol {
    int32_t id; /* -1 once it has been merged into its left neighbour */
    int32_t previous;
    int32_t next;
    int32_t joined; /* the token that it and the next symbol would merge into */
    uint32_t rank;  /* the rank of that merge, or 0 */
};

/* A min-heap of rank << 32 | position. An entry is stale if its symbol's rank has changed. */
struct queue {
    uint64_t *entries;
    size_t count;
};

static void queue_push(struct queue *queue, uint64_t entry)
{
    size_t at = queue->count++;
    for (; at > 0 && queue->entries[(at - 1) / 2] > entry; at = (at - 1) / 2)
        queue->entries[at] = queue->entries[(at - 1) / 2];
    queue->entries[at] = entry;
}

static uint64_t queue_pop(struct queue *queue)
{
    uint64_t *entries = queue->entries;
    uint64_t min = entries[0];
    uint64_t last = entries[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; child = 2 * at + 1) {
        /* A missing right child reads as `last`, which ends the descent. */
        child += entries[child + 1] < entries[child];
        if (last <= entries[child])
            break;
        entries[at] = entries[child];
        at = child;
    }
    entries[at] = last;
    return min;
}

static bool is_forbidden(const struct bpe_run *run, int32_t id)
{
    return run->forbids_control && run->bpe->vocabulary.tokens[id].is_control;
}

static void pair_offer(const struct bpe_run *run, struct queue *queue, struct symbol *symbols,
                       int32_t at)
{
    struct symbol *left = &symbols[at];
    left->rank = 0;
    if (left->next < 0)
        return;
    const struct merge *merge = merges_find(&run->bpe->merges, left->id, symbols[left->next].id);
    if (!merge->rank || is_forbidden(run, merge->joined))
        return;
    left->rank = merge->rank;
    left->joined = merge->joined;
    queue_push(queue, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

static void symbols_merge(struct bpe_run *run, struct symbol *symbols, int32_t count)
{
    /* Each merge removes one entry and adds at most two. */
    buffer_truncate(&run->queue, 0);
    struct queue queue = {buffer_extend(&run->queue, 2 * (size_t)count * sizeof(uint64_t)), 0};
    if (!queue.entries)
        return;
    for (int32_t at = 0; at < count; at++)
        pair_offer(run, &queue, symbols, at);

    while (queue.count) {
        uint64_t entry = queue_pop(&queue);
        int32_t at = (int32_t)(uint32_t)entry;
        struct symbol *left = &symbols[at];
        if (left->rank != entry >> 32)
            continue;
        struct symbol *right = &symbols[left->next];
        left->id = left->joined;
        left->next = right->next;
        *right = (struct symbol){.id = -1};
        if (left->next >= 0)
            symbols[left->next].previous = at;
        if (left->previous >= 0)
            pair_offer(run, &queue, symbols, left->previous);
        pair_offer(run, &queue, symbols, at);
    }
}

/* Merges `count` characters' ids. The result starts at index 0, and is NULL if memory ran out. */
static const struct symbol *span_merge(struct bpe_run *run, const int32_t *ids, int32_t count)
{
    buffer_truncate(&run->symbols, 0);
    struct symbol *symbols = buffer_extend(&run->symbols, (size_t)count * sizeof *symbols);
    if (!symbols)
        return NULL;
    for (int32_t at = 0; at < count; at++)
        symbols[at] = (struct symbol){.id = ids[at], .previous = at - 1, .next = at + 1};
    symbols[count - 1].next = -1;
    if (count > 1)
        symbols_merge(run, symbols, count);
    return run->queue.failed ? NULL : symbols;
}

/* Keeps the tokens that start in the first seven eighths of each window, and starts the next window
 * after them.
 *
 * The result equals that of merging the whole if every two neighbouring tokens, merged alone, stay
 * the same two tokens: the first merge across any boundary would happen to that pair too.
 * Neighbours from one window always pass this test. Returns false if two from different windows
 * fail it. */
static bool windows_merge(struct bpe_run *run, const int32_t *ids, int32_t count, int32_t window)
{
    int32_t last_start = 0; /* where the last token that was kept starts */
    for (int32_t start = 0; start < count;) {
        int32_t size = MIN(window, count - start);
        int32_t kept_end = start + size == count ? size : size - size / 8;
        const struct symbol *symbols = span_merge(run, ids + start, size);
        if (!symbols)
            return true;
        int32_t left_size = start - last_start;
        int32_t right_size = symbols[0].next < 0 ? size : symbols[0].next;
        int32_t at = 0;
        for (; at < kept_end; at = symbols[at].next < 0 ? size : symbols[at].next) {
            buffer_append(run->tokens, &symbols[at].id, sizeof(int32_t));
            last_start = start + at;
        }
        symbols = start ? span_merge(run, ids + start - left_size, left_size + right_size) : NULL;
        if (symbols && symbols[0].next != left_size)
            return false;
        start += at;
    }
    return true;
}

static void symbols_flush(struct bpe_run *run)
{
    const int32_t *ids = (const int32_t *)run->characters.bytes;
    int32_t count = (int32_t)(run->characters.size / sizeof *ids);
    size_t size_before = run->tokens->size;
    for (int64_t window = WINDOW_SYMBOLS;
         !windows_merge(run, ids, count, (int32_t)MIN(window, count)); window *= 4)
        buffer_truncate(run->tokens, size_before);
    buffer_truncate(&run->characters, 0);
}

static void symbol_add(struct bpe_run *run, int32_t id)
{
    const struct token *token = &run->bpe->vocabulary.tokens[id];
    if (!merges_cross(&run->bpe->merges, run->last_byte, (uint8_t)token->spelling[0]))
        symbols_flush(run);
    run->last_byte = token->spelling_size ? (uint8_t)token->spelling[token->spelling_size - 1] : 0;
    buffer_append(&run->characters, &id, sizeof id);
}

static int32_t model_find(const struct bpe *bpe, struct piece spelling)
{
    int32_t id = vocabulary_find(&bpe->vocabulary, spelling.bytes, spelling.size);
    return id >= 0 && bpe->vocabulary.tokens[id].in_model ? id : -1;
}

static bool bytes_add(struct bpe_run *run, struct piece character)
{
    const uint8_t *bytes = (const uint8_t *)character.bytes;
    for (size_t i = 0; i < character.size; i++) {
        if (run->bpe->byte_ids[bytes[i]] < 0)
            return false;
    }
    for (size_t i = 0; i < character.size; i++)
        symbol_add(run, run->bpe->byte_ids[bytes[i]]);
    return true;
}

/* As in the `tokenizers` library, an unknown token is deferred until the next known character, so
 * that it can fuse with the unknown ones that follow. */
static bool characters_add(struct bpe_run *run, struct piece word, struct error *error)
{
    const struct bpe *bpe = run->bpe;
    bool has_deferred_unknown = false;
    for (size_t at = 0; at < word.size;) {
        struct piece character = piece_slice(word, at, at + character_size(word.bytes[at]));
        at += character.size;
        int32_t code = character_at(character.bytes);
        int32_t id =
            code < BYTE_SPELLING_END ? bpe->character_ids[code] : model_find(bpe, character);
        if ((id < 0 || is_forbidden(run, id)) && bytes_add(run, character))
            continue;
        if (id < 0 && bpe->names_unknown && bpe->unknown_id < 0)
            return error_invalid(error, NULL,
                                 "the tokenizer has no token for U+%04X, and its unk_token is "
                                 "missing from its vocabulary; remove that character",
                                 (unsigned)code);
        if (has_deferred_unknown && (id >= 0 || !bpe->fuse_unknown))
            symbol_add(run, bpe->unknown_id);
        has_deferred_unknown = id < 0 && bpe->names_unknown;
        if (id >= 0)
            symbol_add(run, id);
    }
    if (has_deferred_unknown)
        symbol_add(run, bpe->unknown_id);
    return true;
}

bool bpe_encode(struct bpe_run *run, struct piece word, struct error *error)
{
    if (word.size >= INT32_MAX)
        return error_set(error, TROUPE_TOO_LONG, "the text holds a word of 2 GiB or more");
    int32_t whole = run->bpe->ignore_merges ? model_find(run->bpe, word) : -1;
    if (whole >= 0 && !is_forbidden(run, whole))
        buffer_append(run->tokens, &whole, sizeof whole);
    else if (characters_add(run, word, error))
        symbols_flush(run);
    else
        return false;
    bool failed =
        run->tokens->failed || run->characters.failed || run->symbols.failed || run->queue.failed;
    return !failed || error_no_memory(error);
}
