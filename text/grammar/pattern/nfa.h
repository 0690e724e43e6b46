/* A nondeterministic automaton over characters, and the operations on the set of texts that it
 * matches. Work is charged to a builder, which also remembers any failure. */
#pragma once

#include "text/grammar/builder.h"

enum {
    NFA_RETURN, /* the end of a counted repeat */
    NFA_START,  /* no move leads here */
    NFA_MATCHED,
};

/* A move has one of these kinds, or is an EDGE_SKIP. A counted repeat also has the counter's kinds
 * of edge, and is entered by an EDGE_CALL of the state in `number`. */
enum {
    MOVE_CHARACTER = 64, /* takes a character of the class in `number` */
    MOVE_AT_START,
    MOVE_AT_END,
};

struct move {
    uint32_t from;
    uint32_t to;
    uint32_t kind;
    uint32_t number;
    uint32_t next; /* the next move from the same state, plus 1 */
};

struct nfa {
    struct grammar_builder *builder;
    struct buffer moves;
    struct buffer states;
    uint32_t state_count;
    uint32_t visit;
};

/* Matches nothing. */
struct nfa nfa_empty(struct grammar_builder *builder);
void nfa_free(struct nfa *nfa);

uint32_t nfa_state(struct nfa *nfa);
void nfa_move(struct nfa *nfa, struct move move);
void nfa_skip(struct nfa *nfa, uint32_t from, uint32_t to);
/* Each adds moves from a state, and returns the state that they lead to. The text is UTF-8. */
uint32_t nfa_then_text(struct nfa *nfa, uint32_t from, const char *text, size_t size);
uint32_t nfa_then_anything(struct nfa *nfa, uint32_t from);
struct nfa nfa_anything(struct grammar_builder *builder);

/* The operations below take no counted repeats, and their results have no anchors. */

struct nfa nfa_intersection(struct nfa *a, struct nfa *b);
/* The texts that `a` matches and `b` does not. */
struct nfa nfa_difference(struct nfa *a, struct nfa *b);
/* Replaces `nfa` with its intersection or its difference with `other`. */
void nfa_restrict(struct nfa *nfa, struct nfa *other, bool is_negated);
/* Only for the result of an operation. */
bool nfa_is_empty(const struct nfa *nfa);
bool nfa_matches(struct nfa *nfa, const char *text, size_t size);
