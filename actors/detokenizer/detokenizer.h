/* Detokenizer: turns tokens into text, watches for stop strings, and alone writes events.
 * In: START, TOKENS, FINISH, READ.  Out: STOP, ABORT, one RECYCLE for each TOKENS; events.
 * Always: a request has at most one event unread, so a reader that stops holds up nobody. */
#pragma once

#include "actors/detokenizer/delivery.h"
#include "actors/edge.h"

struct detokenizer {
    const struct actor_config *config;
    struct edge *from_scheduler;
    struct edge *from_host;
    struct edge *to_scheduler;

    struct delivery *deliveries; /* by place */
};

bool detokenizer_init(struct detokenizer *detokenizer, struct arena *arena);
uint64_t detokenizer_step(void *state, uint64_t now_ns);
