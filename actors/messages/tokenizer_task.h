/* One piece of the tokenizer's work on a request: one attempt at its prompt or at its grammar. */
#pragma once

#include "actors/messages/request.h"

/* A grammar is compiled under the size limit of each class in turn, until one allows it. */
enum grammar_class {
    GRAMMAR_SMALL,
    GRAMMAR_MEDIUM,
    GRAMMAR_LARGE,
    GRAMMAR_CLASSES,
};

struct tokenizer_task {
    struct request *request;
    enum grammar_class class;
    /* The limit on the grammar's size, in edges of its automata. It is 0 if the task is the
     * prompt. */
    uint32_t max_edges;
    struct render_limit *limit; /* on rendering the chat template, or NULL */

    /* The outcome. */
    bool has_failed;   /* the request's `error` says why */
    bool is_too_large; /* the task failed at its limit, and may succeed under a higher one */
    const struct grammar *grammar;
    struct arena arena; /* holds the grammar */
};
