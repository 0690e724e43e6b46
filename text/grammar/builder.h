/* Builds a grammar one node and edge at a time, within a limit on its size. */
#pragma once

#include "runtime/error.h"
#include "text/grammar/grammar.h"
#include "text/grammar/interner.h"

enum {
    EFFORT_PER_EDGE = 4, /* what builder_spend allows for each edge of a builder's limit */
};

/* What a shared node stands for. Each kind has its own table of keys. */
enum shared_kind {
    SHARED_BYTE,
    SHARED_BYTES_BEFORE,
    SHARED_CALL,
    SHARED_HEX_DIGIT,
    SHARED_LOW_SURROGATE,
    SHARED_CHARACTER,
    SHARED_CLASS,
    SHARED_CATEGORY,
    SHARED_STRING,
    SHARED_NUMBER,
    SHARED_ANY_VALUE,
    SHARED_KINDS,
};

/* Failure is remembered, and builder_finish reports it. */
struct grammar_builder {
    struct buffer edges;
    struct interner shared_nodes[SHARED_KINDS];
    struct interner classes; /* of characters */
    uint32_t max_edges;
    uint32_t last_node;
    uint64_t effort;
    bool is_too_large;
};

struct grammar_builder builder_empty(const troupe_allocator *allocator, uint32_t max_edges);
void builder_free(struct grammar_builder *builder);

static inline bool builder_has_failed(const struct grammar_builder *builder)
{
    return builder->edges.failed || builder->is_too_large;
}

/* Counts work that adds no edge, in units of about one table look-up. False once the builder has
 * failed. */
bool builder_spend(struct grammar_builder *builder, uint64_t effort);

/* Scratch memory. If it runs out, the builder fails. builder_intern spends effort for the key, and
 * returns false once the builder has failed. */
static inline struct buffer builder_buffer(const struct grammar_builder *builder)
{
    return (struct buffer){.allocator = builder->edges.allocator};
}

static inline void builder_append(struct grammar_builder *builder, struct buffer *buffer,
                                  const void *bytes, size_t size)
{
    builder->edges.failed |= !buffer_append(buffer, bytes, size);
}

bool builder_intern(struct grammar_builder *builder, struct interner *interner, const void *key,
                    size_t size, uint32_t *number);

#define BUFFER_COUNT(buffer, type) ((buffer)->size / sizeof(type))

uint32_t builder_node(struct grammar_builder *builder);
/* Finds or makes the one node for a key. True if the node is new, so its edges are still to be
 * added. */
bool builder_shared_node(struct grammar_builder *builder, enum shared_kind kind, const void *key,
                         size_t size, uint32_t *node);
void builder_edge(struct grammar_builder *builder, struct grammar_edge edge);
void builder_bytes(struct grammar_builder *builder, uint32_t from, uint32_t to, uint8_t low,
                   uint8_t high);
void builder_skip(struct grammar_builder *builder, uint32_t from, uint32_t to);
void builder_call(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t rule);
/* Once a byte edge leads to this node, the text has no other reading: see EDGE_COMMIT. */
void builder_commit(struct grammar_builder *builder, uint32_t node);
/* A byte that leads to this node is refused, unless it also leads to a node that commits. Until
 * that byte, some other reading of the text must be able to go on. */
void builder_forbid(struct grammar_builder *builder, uint32_t node);
/* Each builder_then function adds edges from the node `from`, and returns the node that they lead
 * to. */
uint32_t builder_then_bytes(struct grammar_builder *builder, uint32_t from, const char *bytes,
                            size_t size);
uint32_t builder_then_text(struct grammar_builder *builder, uint32_t from, const char *text);
uint32_t builder_then(struct grammar_builder *builder, uint32_t from, enum edge_kind kind,
                      uint32_t number);
/* Sets the counter, which must be clear. */
uint32_t builder_then_counter(struct grammar_builder *builder, uint32_t from, uint32_t needed,
                              uint32_t room);
uint32_t builder_then_value(struct grammar_builder *builder, uint32_t from, uint32_t rule);
uint32_t builder_then_call(struct grammar_builder *builder, uint32_t from, uint32_t rule);
uint32_t builder_then_maybe(struct grammar_builder *builder, uint32_t from, uint32_t rule);
/* Texts that start at one node share the nodes of their common prefix. */
uint32_t builder_then_shared_text(struct grammar_builder *builder, uint32_t from, const char *text);
/* Returns the shared node whose only edge takes a byte in the range to `to`. */
uint32_t builder_before_bytes(struct grammar_builder *builder, uint32_t to, uint8_t low,
                              uint8_t high);

/* False, with the cause, if the builder has failed. */
bool builder_check(const struct grammar_builder *builder, struct error *error);
/* Drops whatever cannot reach the end, and packs the grammar. NULL on failure, as when no text can
 * match. */
const struct grammar *builder_finish(const struct grammar_builder *builder, uint32_t start,
                                     struct arena *arena, struct error *error);
