/* Runs a grammar as a lazily built automaton. A state is the set of items that the text so far can
 * have reached. States and their moves are computed when first needed, and cached.
 * Always: whether a move is too complex depends only on the state and the byte. */
#pragma once

#include "runtime/error.h"
#include "text/grammar/item_sets.h"

#define STATE_UNKNOWN UINT32_MAX

enum {
    STATE_DEAD = SET_EMPTY, /* the text does not match */
};

/* The items of one move, with a hash table over them. Slots from earlier moves have an older
 * stamp. */
struct closure {
    struct buffer items;
    struct buffer frames; /* the frames of the stacks that are being joined */
    struct closure_slot {
        uint32_t stamp;
        uint32_t index;
    } * slots;
    uint32_t slot_count;
    uint32_t stamp;
    uint64_t effort;
    bool is_committed; /* the move's byte has led to a node with EDGE_COMMIT */
};

/* Once `store.failed` is set, only automaton_free may be called. After any other failure the
 * automaton is still usable. */
struct automaton {
    const struct grammar *grammar;
    bool is_relaxed;         /* see EDGE_IF_RELAXED; it may be set only before the start */
    struct item_store store; /* its `work` counts all of the automaton's work */
    struct closure closure;
    struct arena arena; /* moves and masks */
};

/* The grammar must outlive the automaton. Masks are correct for tokens of up to `longest_token`
 * bytes. */
void automaton_init(struct automaton *automaton, const struct grammar *grammar,
                    uint32_t longest_token, const troupe_allocator *allocator);
void automaton_free(struct automaton *automaton);
size_t automaton_bytes(const struct automaton *automaton);

bool automaton_start(struct automaton *automaton, uint32_t *state, struct error *error);
/* From an outline, the move leads to SET_HIDDEN if the result depends on a hidden stack. */
bool automaton_move(struct automaton *automaton, uint32_t *state, uint8_t byte,
                    struct error *error);
/* Returns the table in which automaton_move caches this state's moves from now on. NULL if memory
 * ran out. */
const uint32_t *automaton_moves(struct automaton *automaton, uint32_t state);
/* Whether the text may end here. */
bool automaton_accepts(const struct automaton *automaton, uint32_t state);
