/* The tokens that may follow a state, found by a walk of the vocabulary that can stop and go on.
 * Most tokens stay inside the innermost value, such as a string. So the state's outline is walked
 * first, once for all the states that share it, and leaves each of them only a few tokens to try.
 */
#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/mask_query.h"
#include "text/grammar/trie.h"

/* Works until the automaton's count of work reaches `work_end`, and always gets somewhere. Once
 * made, `bits` has one for each token, and lasts as long as the automaton. */
enum mask_outcome mask_make(struct automaton *automaton, uint32_t state, const struct trie *trie,
                            uint64_t work_end, const uint32_t **bits, struct error *error);

/* Copies a state to a new automaton of the same grammar, with any work on its mask. */
uint32_t mask_state_copy(struct automaton *to, struct automaton *from, uint32_t state,
                         const struct trie *trie);
