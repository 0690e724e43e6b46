/* Tokenizer: turns each request's input into tokens and any schema into a grammar, and refuses
 * those that can never run. In: SUBMIT.  Out: one ADMIT for each, in order. */
#pragma once

#include "actors/edge.h"
#include "actors/setting.h"

struct tokenizer_actor {
    const struct setting *setting;
    struct edge *from_host;
    struct edge *to_scheduler;
};

uint64_t tokenizer_actor_step(void *state, uint64_t now_ns);
