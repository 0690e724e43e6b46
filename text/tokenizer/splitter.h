/* Cuts a text into words, as a transform of the kind SPLIT says. */
#pragma once

#include "text/tokenizer/transforms.h"

/* Set the first three fields, and zero the rest. */
struct splitter {
    const struct transform *split;
    struct regex_search *search;
    struct piece text;
    size_t at;       /* where the next word starts */
    size_t match[2]; /* the first match that ends after `at`, unless it is yet to be found */
};

/* Gives the next word, which is empty once the text has ended. */
bool splitter_next(struct splitter *splitter, struct piece *word, struct error *error);
