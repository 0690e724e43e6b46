/* Detokenizer: turns tokens into text, finds stop strings, and is the only writer of events.
 *
 * In:     START, TOKENS, FINISH, READ.
 * Out:    STOP, ABORT, RECYCLE, and events to the host.
 * Always: one RECYCLE for each TOKENS. A request has at most one unread event, so a reader that
 *         stops holds up no other. */
#pragma once

#include "actors/channel.h"
#include "actors/detokenizer/request_output.h"

struct detokenizer_channels {
    struct channel *from_scheduler;
    struct channel *from_host;
    struct channel *to_scheduler;
};

struct detokenizer {
    const struct actor_config *config;
    struct detokenizer_channels channels;

    struct request_output *outputs; /* by request index */
};

bool detokenizer_init(struct detokenizer *detokenizer, const struct actor_config *config,
                      struct detokenizer_channels channels, struct arena *arena);
uint64_t detokenizer_run_once(void *actor, uint64_t now_ns);
