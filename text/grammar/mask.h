/* Computes the tokens that may follow a state, by a walk of the vocabulary that can pause and
 * resume.
 *
 * Most tokens stay inside the innermost JSON value, such as a string. A state's outline is the
 * state with the stack beyond that value hidden. The outline is walked first, once for all the
 * states that share it, and leaves each of them only a few tokens to try. */
#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/mask_query.h"
#include "text/grammar/trie.h"

/* Works until the automaton's work count reaches `work_end`, and always makes progress. On
 * MASK_MADE, `bits` has one bit for each token, and is valid as long as the automaton. */
enum mask_outcome mask_make(struct automaton *automaton, uint32_t state, const struct trie *trie,
                            uint64_t work_end, const uint32_t **bits, struct error *error);

/* Copies a state, and any progress on its mask, to a new automaton of the same grammar. */
uint32_t mask_state_copy(struct automaton *to, struct automaton *from, uint32_t state,
                         const struct trie *trie);
