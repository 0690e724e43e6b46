/* Builds a trie of the members' names. A key follows the trie until it ends where no name does, or
 * takes a character that no name has there. From then on, it may be any string. */
#include "text/grammar/schema/other_keys.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "text/grammar/pattern/characters.h"
#include "text/tokenizer/piece.h"

/* The names from `first` up to `end`, in sorted order, share `size` bytes. */
struct prefix_node {
    uint32_t node;
    uint32_t first;
    uint32_t end;
    size_t size;
};

struct keys {
    const struct json_rules *rules;
    const char **names;
    struct buffer pending;
    struct buffer taken; /* the characters that follow one prefix */
};

static int names_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void prefix_add(struct keys *k, struct prefix_node at)
{
    struct grammar_builder *builder = k->rules->builder;
    if (k->names[at.first][at.size] == '\0')
        at.first++;
    else
        builder_bytes(builder, at.node, GRAMMAR_END, '"', '"');
    buffer_truncate(&k->taken, 0);
    for (uint32_t first = at.first, end = first; first < at.end; first = end) {
        const char *next = k->names[first] + at.size;
        uint32_t character = (uint32_t)character_at(next);
        size_t size = character_size(*next);
        while (end < at.end && strncmp(k->names[end] + at.size, next, size) == 0)
            end++;
        struct prefix_node longer = {builder_node(builder), first, end, at.size + size};
        character_add(builder, at.node, longer.node, character, SPELLING_JSON);
        buffer_append(&k->pending, &longer, sizeof longer);
        buffer_append(&k->taken, &(struct characters){character, character},
                      sizeof(struct characters));
    }
    struct buffer others = builder_buffer(builder);
    characters_add_inverse(&others, &k->taken);
    class_add(builder, at.node, k->rules->string_rest, class_of(builder, &others), SPELLING_JSON);
    buffer_free(&others);
}

uint32_t other_keys_rule(const struct json_rules *rules, const struct member *members,
                         uint32_t count)
{
    struct grammar_builder *builder = rules->builder;
    const troupe_allocator *allocator = builder->edges.allocator;
    uint32_t rule = builder_node(builder);
    if (count == 0) {
        builder_bytes(builder, rule, rules->string_rest, '"', '"');
        return rule;
    }
    struct keys k = {rules,
                     allocator_new(allocator, count, sizeof *k.names),
                     {.allocator = allocator},
                     {.allocator = allocator}};
    if (k.names) {
        for (uint32_t i = 0; i < count; i++)
            k.names[i] = members[i].name;
        qsort(k.names, count, sizeof *k.names, names_compare);
        prefix_add(&k, (struct prefix_node){builder_then_text(builder, rule, "\""), .end = count});
    }
    while (k.pending.size && !builder_has_failed(builder)) {
        struct prefix_node last = ((struct prefix_node *)(k.pending.bytes + k.pending.size))[-1];
        buffer_truncate(&k.pending, k.pending.size - sizeof last);
        prefix_add(&k, last);
    }
    builder->edges.failed |= !k.names || k.pending.failed;
    allocator_free(allocator, k.names);
    buffer_free(&k.pending);
    buffer_free(&k.taken);
    return rule;
}
