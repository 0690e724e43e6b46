/* A grammar over bytes, as a recursive transition network. An edge takes a byte, takes nothing, or
 * calls a rule. A rule is a node from which some path leads to GRAMMAR_END. No rule that is called
 * may match the empty text, or call itself before it has taken a byte.
 *
 * Each call of a rule has its own counter and set of flags, which edges change and test. The
 * counter holds how many more repeats are needed, and how many more are allowed. Code that adds a
 * test of either must make sure that the end stays reachable, because the search for dead ends
 * ignores counters and flags. */
#pragma once

#include "runtime/error.h"
#include "text/grammar/interner.h"

#define COUNT_UNLIMITED UINT32_MAX

enum {
    GRAMMAR_END = 0,
    GRAMMAR_MAX_EDGES = 1 << 20,
    GRAMMAR_MAX_NEEDED = 1 << 20, /* the most characters or items that a schema may require */
    EFFORT_PER_EDGE = 4,          /* what builder_spend allows for each edge of a builder's limit */
    /* UTF-8 uses no byte from here up, so each such byte can stand for one marker's token. */
    GRAMMAR_FIRST_MARKER = 0xF8,
};

enum edge_kind {
    EDGE_BYTES,
    EDGE_SKIP,
    EDGE_CALL,
    EDGE_CALL_VALUE, /* calls a JSON value; few tokens run past its end, so callers share masks */
    EDGE_SET_NEEDED,
    EDGE_SET_ROOM,
    EDGE_COUNT,     /* counts a repeat, if that leaves room for `number` more */
    EDGE_IF_ENOUGH, /* open if no more repeats are needed; it clears the counter */
    EDGE_SET_FLAG,
    EDGE_IF_FLAG,
    EDGE_UNLESS_FLAG,
};

struct grammar_edge {
    uint32_t from;
    uint32_t to;
    /* The rule that it calls or depends on. The edge is dropped if no text matches that rule. */
    uint32_t rule;
    uint32_t number; /* a count, or which flag */
    uint16_t kind;
    uint8_t low;
    uint8_t high;
};

/* One block with no pointers, so it can be copied and compared as bytes.
 * Always: any text that the grammar has accepted so far can be completed. */
struct grammar {
    uint64_t hash;
    uint32_t start;
    uint32_t node_count;
    uint32_t edge_count;
    uint32_t max_spare; /* the largest `number` of any EDGE_COUNT */
    /* Each node's first edge, and one past the last node's edges. The edges follow this array. */
    uint32_t first_edges[];
};

static inline const struct grammar_edge *grammar_edges(const struct grammar *grammar)
{
    return (const struct grammar_edge *)(grammar->first_edges + grammar->node_count + 1);
}

size_t grammar_bytes(const struct grammar *grammar);

/* What a shared node stands for. Each kind has its own table of keys. */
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

/* Failure is remembered, and builder_finish reports it. */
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

/* Counts work that adds no edge, in units of about one table look-up. False once the builder has
 * failed. */
bool builder_spend(struct grammar_builder *builder, uint64_t effort);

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

/* Drops whatever cannot reach the end, and packs the grammar. NULL on failure, as when no text can
 * match. */
const struct grammar *builder_finish(const struct grammar_builder *builder, uint32_t start,
                                     struct arena *arena, struct error *error);
