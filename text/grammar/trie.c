/* Sorts the tokens, and gives each the nodes that it does not share with the one before. */
#include "text/grammar/trie.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "text/grammar/grammar.h"

struct entry {
    uint64_t head; /* its first bytes, which settle most comparisons */
    const uint8_t *bytes;
    uint32_t size;
    int32_t token;
};

static bool has_symbol(const struct token *token)
{
    for (uint32_t i = 0; i < token->size; i++) {
        uint8_t byte = (uint8_t)token->bytes[i];
        if (byte == GRAMMAR_CONTROL_TOKEN || byte == GRAMMAR_OTHER_TOKEN ||
            byte >= GRAMMAR_FIRST_MARKER)
            return true;
    }
    return false;
}

const uint8_t *trie_spelling(const struct trie *trie, int32_t token, size_t *size)
{
    static const uint8_t control = GRAMMAR_CONTROL_TOKEN;
    static const uint8_t other = GRAMMAR_OTHER_TOKEN;
    static const uint8_t symbols[] = {0xF5, 0xF6, 0xF7, 0xF8, 0xF9, 0xFA,
                                      0xFB, 0xFC, 0xFD, 0xFE, 0xFF};
    _Static_assert(sizeof symbols == MARKERS && GRAMMAR_FIRST_MARKER == 0xF5,
                   "each marker needs a symbol");
    *size = 1;
    enum marker marker = reply_markup_marker_of(trie->markup, token);
    if (marker < MARKERS)
        return &symbols[marker];
    const struct token *known = tokenizer_token(trie->tokenizer, token);
    if (!known || known->is_control || known->size == 0)
        return &control;
    if (known->size > TRIE_MAX_DEPTH || has_symbol(known))
        return &other;
    *size = known->size;
    return (const uint8_t *)known->bytes;
}

static uint64_t head_read(const uint8_t *bytes, size_t size)
{
    uint64_t head = 0;
    for (size_t i = 0; i < sizeof head; i++)
        head = head << 8 | (i < size ? bytes[i] : 0);
    return head;
}

static int entries_compare(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    int order = memcmp(a->bytes, b->bytes, MIN(a->size, b->size));
    return order ? order : (int)a->size - (int)b->size;
}

/* A token's last byte always gets its own node, since two tokens may have the same bytes. */
static uint32_t bytes_shared(const struct entry *entries, size_t index)
{
    uint32_t max = index ? MIN(entries[index - 1].size, entries[index].size - 1) : 0;
    uint32_t shared = 0;
    while (shared < max && entries[index - 1].bytes[shared] == entries[index].bytes[shared])
        shared++;
    return shared;
}

static void nodes_fill(struct trie *trie, const struct entry *entries, size_t count)
{
    uint32_t open[TRIE_MAX_DEPTH] = {0};
    uint32_t depth = 0;
    for (size_t i = 0; i <= count; i++) {
        for (uint32_t shared = i < count ? bytes_shared(entries, i) : 0; depth > shared;)
            trie->nodes[open[--depth]].after = trie->node_count;
        for (; i < count && depth < entries[i].size; depth++) {
            open[depth] = trie->node_count;
            trie->nodes[trie->node_count++] = (struct trie_node){
                .token = depth + 1 == entries[i].size ? entries[i].token : -1,
                .parent = depth ? open[depth - 1] : 0,
                .depth = (uint16_t)depth,
                .byte = entries[i].bytes[depth],
            };
        }
    }
}

bool trie_build(struct trie *trie, struct arena *arena)
{
    trie->opening_tokens = arena_new(arena, divide_up(trie->token_count, 32), sizeof(uint32_t));
    if (!trie->opening_tokens)
        return false;
    struct entry *entries = allocator_new(arena->allocator, trie->token_count, sizeof *entries);
    if (!entries)
        return false;
    size_t count = trie->token_count;
    for (int32_t token = 0; token < (int32_t)count; token++) {
        size_t size;
        const uint8_t *bytes = trie_spelling(trie, token, &size);
        entries[token] = (struct entry){head_read(bytes, size), bytes, (uint32_t)size, token};
        if (memchr(bytes, '[', size) || memchr(bytes, '{', size))
            trie->opening_tokens[token / 32] |= 1U << token % 32;
    }
    qsort(entries, count, sizeof *entries, entries_compare);
    size_t nodes = 0;
    for (size_t i = 0; i < count; i++) {
        nodes += entries[i].size - bytes_shared(entries, i);
        trie->longest = MAX(trie->longest, entries[i].size);
    }
    trie->nodes = arena_new(arena, nodes, sizeof *trie->nodes);
    if (trie->nodes)
        nodes_fill(trie, entries, count);
    allocator_free(arena->allocator, entries);
    return trie->nodes;
}
