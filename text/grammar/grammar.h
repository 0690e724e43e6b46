/* A grammar over bytes, as a recursive transition network. An edge takes a byte, takes nothing, or
 * calls a rule. A rule is a node from which some path leads to GRAMMAR_END. No rule that is called
 * may match the empty text, or call itself before it has taken a byte.
 *
 * Each call of a rule has its own counter and set of flags, which edges change and test. The
 * counter holds how many more repeats are needed, and how many more are allowed. Code that adds a
 * test of either must make sure that the end stays reachable, because the search for dead ends
 * ignores counters and flags. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_UNLIMITED UINT32_MAX

enum {
    GRAMMAR_END = 0,
    GRAMMAR_MAX_EDGES = 1 << 20,
    GRAMMAR_MAX_NEEDED = 1 << 20, /* the most characters or items that a schema may require */
    /* UTF-8 lacks these two bytes. Each stands for any token of one kind. */
    GRAMMAR_CONTROL_TOKEN = 0xC0, /* a token that adds no text, unless it is a marker */
    GRAMMAR_OTHER_TOKEN = 0xC1,   /* one that is very long, or has a byte that UTF-8 lacks */
    /* UTF-8 uses no byte from here up, so each such byte can stand for one marker's token. */
    GRAMMAR_FIRST_MARKER = 0xF5,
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
    /* These two leave a node together. An automaton is relaxed only after the grammar has failed on
     * a text. The relaxed path must match every text that the other path does. */
    EDGE_IF_RELAXED,
    EDGE_UNLESS_RELAXED,
    /* Leads from a node to itself, and is that node's first edge. A byte that leads straight to
     * such a node drops every alternative that it leads to any other node. */
    EDGE_COMMIT,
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
    uint32_t may_relax; /* whether it has an EDGE_IF_RELAXED */
    /* Each node's first edge, and one past the last node's edges. The edges follow this array. */
    uint32_t first_edges[];
};

static inline const struct grammar_edge *grammar_edges(const struct grammar *grammar)
{
    return (const struct grammar_edge *)(grammar->first_edges + grammar->node_count + 1);
}

/* False for a node from which no text reaches the end, and for GRAMMAR_END. */
static inline bool grammar_has_edges(const struct grammar *grammar, uint32_t node)
{
    return grammar->first_edges[node] < grammar->first_edges[node + 1];
}

static inline size_t grammar_bytes(const struct grammar *grammar)
{
    return offsetof(struct grammar, first_edges) + (grammar->node_count + 1) * sizeof(uint32_t) +
           grammar->edge_count * sizeof(struct grammar_edge);
}
