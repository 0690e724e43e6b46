/* Runs a grammar. A state is every place in it that the text so far can have reached. States and
 * their moves are worked out when first needed, and kept.
 * Always: whether a move is too complex depends only on the state and the byte. */
#pragma once

#include "text/grammar/places.h"

#define STATE_UNKNOWN UINT32_MAX

enum {
    STATE_DEAD = SET_EMPTY, /* the text does not match */
};

/* The places of one move. Cells from earlier moves have an older stamp. */
struct closure {
    struct buffer places;
    struct buffer frames; /* of the stacks that are being joined */
    struct closure_cell {
        uint32_t stamp;
        uint32_t index;
    } * cells;
    uint32_t cell_count;
    uint32_t stamp;
    uint64_t effort;
};

/* Once `store.failed` is set, only automaton_free may follow. Other failures do it no harm. */
struct automaton {
    const struct grammar *grammar;
    struct place_store store; /* its `work` counts all of the automaton's */
    struct closure closure;
    struct arena arena; /* moves and masks */
};

/* It borrows the grammar. Its masks are right for tokens of up to `longest_token` bytes. */
void automaton_init(struct automaton *automaton, const struct grammar *grammar,
                    uint32_t longest_token, const troupe_allocator *allocator);
void automaton_free(struct automaton *automaton);
size_t automaton_bytes(const struct automaton *automaton);

bool automaton_start(struct automaton *automaton, uint32_t *state, struct error *error);
/* From an outline, this leads to SET_HIDDEN where the answer depends on what is hidden. */
bool automaton_move(struct automaton *automaton, uint32_t *state, uint8_t byte,
                    struct error *error);
/* The table in which automaton_move keeps a state's moves from now on. NULL if memory ran out. */
const uint32_t *automaton_moves(struct automaton *automaton, uint32_t state);
/* Whether the text may end here. */
bool automaton_accepts(const struct automaton *automaton, uint32_t state);
