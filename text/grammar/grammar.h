/* A grammar over bytes, as a network of nodes. An edge takes a byte, or nothing, or calls a rule: a
 * node from which some path leads to GRAMMAR_END. No rule that is called may match the empty text,
 * or call itself before it has taken a byte.
 *
 * Each call of a rule has a counter and a set of flags of its own, which edges change and test. The
 * counter holds how many more repeats are needed, and how many more there is room for. Whoever
 * tests either must leave some way to the end open, since only the network is searched for one. */
#pragma once

#include "runtime/error.h"
#include "text/grammar/interner.h"

#define COUNT_UNLIMITED UINT32_MAX

enum {
    GRAMMAR_END = 0,
    GRAMMAR_MAX_EDGES = 1 << 20,
    GRAMMAR_MOST_NEEDED = 1 << 20, /* characters or items that a schema may insist on */
    EFFORT_PER_EDGE = 4,           /* what each edge of a sketch's limit allows builder_spend */
    /* UTF-8 has no byte from here up, so each can stand for one marker's token. */
    GRAMMAR_FIRST_MARKER = 0xF8,
};

enum edge_kind {
    EDGE_BYTES,
    EDGE_SKIP,
    EDGE_CALL,
    EDGE_CALL_VALUE, /* a call that few tokens run past the end of, so its callers share masks */
    EDGE_SET_NEEDED,
    EDGE_SET_ROOM,
    EDGE_COUNT,     /* counts a repeat, if that leaves room for `number` more */
    EDGE_IF_ENOUGH, /* if no more repeats are needed; it clears the counter */
    EDGE_SET_FLAG,
    EDGE_IF_FLAG,
    EDGE_UNLESS_FLAG,
};

struct grammar_edge {
    uint32_t from;
    uint32_t to;
    uint32_t rule;   /* The edge is dropped if no text matches this, whether or not it calls it. */
    uint32_t number; /* a count, or which flag */
    uint16_t kind;
    uint8_t low;
    uint8_t high;
};

/* One block with no pointers, so it can be copied and compared as bytes.
 * Always: whatever text it has taken so far can be completed. */
struct grammar {
    uint64_t hash;
    uint32_t start;
    uint32_t node_count;
    uint32_t edge_count;
    uint32_t most_spare;    /* the largest number of any EDGE_COUNT */
    uint32_t first_edges[]; /* of each node, and one past the last; then come the edges */
};

static inline const struct grammar_edge *grammar_edges(const struct grammar *grammar)
{
    return (const struct grammar_edge *)(grammar->first_edges + grammar->node_count + 1);
}

size_t grammar_bytes(const struct grammar *grammar);

/* What a shared node stands for. Keys of different kinds never meet. */
enum shared_kind {
    SHARED_BYTE,
    SHARED_BYTES_BEFORE,
    SHARED_HEX_DIGIT,
    SHARED_LOW_SURROGATE,
    SHARED_CHARACTER,
    SHARED_CLASS,
    SHARED_STRING,
    SHARED_NUMBER,
    SHARED_KINDS,
};

/* A grammar while it is being built. Failure is remembered, and shows in builder_finish. */
struct grammar_builder {
    struct buffer edges;
    struct interner shared_nodes[SHARED_KINDS];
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

/* Counts work that adds no edge, in units of about one table look-up. False once the sketch has
 * failed.
 */
bool builder_spend(struct grammar_builder *builder, uint64_t effort);

uint32_t builder_node(struct grammar_builder *builder);
/* Gives the one node for a key. True if the node is new, so that its edges are still to be added.
 */
bool builder_shared_node(struct grammar_builder *builder, enum shared_kind kind, const void *key,
                         size_t size, uint32_t *node);
void builder_edge(struct grammar_builder *builder, struct grammar_edge edge);
void builder_bytes(struct grammar_builder *builder, uint32_t from, uint32_t to, uint8_t low,
                   uint8_t high);
void builder_skip(struct grammar_builder *builder, uint32_t from, uint32_t to);
void builder_call(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t rule);
/* These go on from a node, and return a new one. */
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
/* Texts that go on from one node share the nodes of any prefix that they have in common. */
uint32_t builder_then_shared_text(struct grammar_builder *builder, uint32_t from, const char *text);
/* The one node whose only edge takes such a byte to `to`. */
uint32_t builder_before_bytes(struct grammar_builder *builder, uint32_t to, uint8_t low,
                              uint8_t high);

/* Drops whatever cannot reach an end. NULL on failure, as when that is everything. */
const struct grammar *builder_finish(const struct grammar_builder *builder, uint32_t start,
                                     struct arena *arena, struct error *error);
