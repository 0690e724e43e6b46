/* Puts the texts that an automaton matches into a grammar, with limits on their length. */
#pragma once

#include "text/grammar/pattern/characters.h"
#include "text/grammar/pattern/nfa.h"

struct counts {
    uint32_t min;
    uint32_t max; /* or COUNT_UNLIMITED */
};

/* Adds edges from `from`, and returns the node after the text. The automaton may have no anchors,
 * and no counted repeat if either limit is set. The counter must be clear. */
uint32_t nfa_then_edges(const struct nfa *nfa, uint32_t from, struct counts lengths,
                        enum spelling spelling);
