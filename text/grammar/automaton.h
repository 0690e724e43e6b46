/* Runs a grammar. A state is every place in it that the text so far can have reached, each with its
 * stack of calls. States, their moves and their masks are worked out when first needed, and kept.
 */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/trie.h"

enum {
    STATE_DEAD = 0, /* the text does not match */
};

struct automaton;

/* It copies the grammar. NULL if memory ran out. */
struct automaton *automaton_new(const struct grammar *grammar, const troupe_allocator *allocator);
/* Accepts NULL. */
void automaton_free(struct automaton *automaton);
const struct grammar *automaton_grammar(const struct automaton *automaton);
size_t automaton_bytes(const struct automaton *automaton);

/* After a failure of any of these three, only automaton_free may follow. */
bool automaton_start(struct automaton *automaton, uint32_t *state, struct error *error);
bool automaton_feed(struct automaton *automaton, uint32_t *state, const uint8_t *bytes, size_t size,
                    struct error *error);
/* A bit for each token that may come next. It lasts as long as the automaton. NULL on failure. */
const uint32_t *automaton_mask(struct automaton *automaton, uint32_t state, const struct trie *trie,
                               struct error *error);

bool automaton_has_mask(const struct automaton *automaton, uint32_t state);
/* Whether the text may end here. */
bool automaton_accepts(const struct automaton *automaton, uint32_t state);
