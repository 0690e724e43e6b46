/* Grammar actor: sole owner of the grammars' token masks. It has its own thread, so that slow masks
 * and long prompts never hold each other up.
 *
 * In:     MASK.
 * Out:    MASKED.
 * Always: one MASKED for each MASK, within about 40 ms, with the mask unfinished if need be.
 *         A cached mask waits for at most about one quantum of work on the others. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/grammar/mask_queue.h"
#include "text/grammar/mask_cache.h"

struct grammar_actor_channels {
    struct channel *from_scheduler;
    struct channel *to_scheduler;
};

struct grammar_actor {
    const struct actor_config *config;
    struct grammar_actor_channels channels;

    struct mask_cache cache;
    struct mask_queue queue;
    uint64_t expired_ns; /* when mask requests were last sent back unfinished */
};

void grammar_actor_init(struct grammar_actor *actor, const struct actor_config *config,
                        struct grammar_actor_channels channels);
uint64_t grammar_actor_run_once(void *state, uint64_t now_ns);
