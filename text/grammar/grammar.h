/* A grammar over bytes, as a network of nodes. An edge takes a byte, or nothing, or calls a rule: a
 * node from which some path leads to GRAMMAR_END. No rule that is called may match the empty text,
 * or call itself before it has taken a byte. */
#pragma once

#include "runtime/arena.h"
#include "runtime/buffer.h"
#include "runtime/error.h"

enum {
    GRAMMAR_END = 0,
    GRAMMAR_MOST_EDGES = 1 << 20,
    /* UTF-8 has no byte from here up, so each can stand for one marker's token. */
    GRAMMAR_FIRST_MARKER = 0xF8,
};

enum edge_kind {
    EDGE_BYTES,
    EDGE_SKIP,
    EDGE_CALL,
};

struct grammar_edge {
    uint32_t from;
    uint32_t to;
    uint32_t rule;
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
    uint32_t first_edges[]; /* of each node, and one past the last; then come the edges */
};

static inline const struct grammar_edge *grammar_edges(const struct grammar *grammar)
{
    return (const struct grammar_edge *)(grammar->first_edges + grammar->node_count + 1);
}

size_t grammar_bytes(const struct grammar *grammar);

/* A grammar while it is being built. Failure is remembered, and shows in sketch_finish. Set the
 * buffer's allocator and `most_edges`, and free the buffer. */
struct sketch {
    struct buffer edges;
    uint32_t most_edges;
    uint32_t last_node;
    bool is_too_large;
};

static inline bool sketch_has_failed(const struct sketch *sketch)
{
    return sketch->edges.failed || sketch->is_too_large;
}

uint32_t sketch_node(struct sketch *sketch);
void sketch_bytes(struct sketch *sketch, uint32_t from, uint32_t to, uint8_t low, uint8_t high);
void sketch_skip(struct sketch *sketch, uint32_t from, uint32_t to);
void sketch_call(struct sketch *sketch, uint32_t from, uint32_t to, uint32_t rule);
/* These go on from a node, and return a new one. */
uint32_t sketch_then_bytes(struct sketch *sketch, uint32_t from, const char *bytes, size_t size);
uint32_t sketch_then_text(struct sketch *sketch, uint32_t from, const char *text);
uint32_t sketch_then_call(struct sketch *sketch, uint32_t from, uint32_t rule);
uint32_t sketch_then_maybe(struct sketch *sketch, uint32_t from, uint32_t rule);

/* Drops whatever cannot reach an end. NULL on failure, as when that is everything. */
const struct grammar *sketch_finish(const struct sketch *sketch, uint32_t start,
                                    struct arena *arena, struct error *error);
