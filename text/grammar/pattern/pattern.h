/* Parses a regular expression. */
#pragma once

#include "text/grammar/pattern/nfa_edges.h"

struct pattern {
    const char *text; /* UTF-8, in ECMAScript's syntax with Python's additions */
    bool is_whole;    /* if not, it may match anywhere in a text */
    /* If not 0, the pattern is refused if a text might match it in more ways at once than this. */
    uint32_t max_ways;
};

/* Fills an empty automaton, which gets no anchors. What a finite automaton cannot match, such as a
 * back-reference, is refused.
 *
 * `lengths` loses each limit that the pattern implies. If none is left, the automaton may have
 * counted repeats. With NULL, it has none. */
bool pattern_parse(struct pattern pattern, struct counts *lengths, struct nfa *nfa,
                   struct error *error);
