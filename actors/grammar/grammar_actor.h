/* Grammar actor: sole owner of the grammars' masks. It is the tokenizer's second thread, so that
 * neither a long prompt nor a slow mask holds up the other. In: MASK.  Out: one MASKED for each.
 * Always: a mask that is cached waits for about one slice of work on those that are not.
 * Always: a mask request goes back within about 40 ms, unfinished if need be. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/grammar/mask_queue.h"

struct grammar_actor {
    const struct actor_config *config;
    struct channel *from_scheduler;
    struct channel *to_scheduler;

    struct mask_cache cache;
    struct mask_queue queue;
    uint64_t expired_ns; /* when mask requests were last sent back unfinished */
};

void grammar_actor_init(struct grammar_actor *actor);
uint64_t grammar_actor_run_once(void *state, uint64_t now_ns);
