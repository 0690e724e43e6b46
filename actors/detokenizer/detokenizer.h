/* Detokenizer: turns tokens into text, watches for stop strings, and alone writes events.
 * In: START, TOKENS, FINISH, READ.  Out: STOP, ABORT, one RECYCLE for each TOKENS; events.
 * Always: a request has at most one event unread, so a reader that stops holds up nobody. */
#pragma once

#include "actors/channel.h"
#include "actors/detokenizer/request_output.h"

struct detokenizer {
    const struct actor_config *config;
    struct channel *from_scheduler;
    struct channel *from_host;
    struct channel *to_scheduler;

    struct request_output *outputs; /* by place */
};

bool detokenizer_init(struct detokenizer *detokenizer, struct arena *arena);
uint64_t detokenizer_run_once(void *state, uint64_t now_ns);
