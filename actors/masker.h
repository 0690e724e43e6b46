/* Masker: sole owner of the grammars' masks. It is the tokenizer's second thread, so that neither a
 * long prompt nor a slow mask holds up the other.
 * In: MASK.  Out: one MASKED for each.
 * Always: a mask that is cached waits for at most one that is not. */
#pragma once

#include "actors/edge.h"
#include "actors/setting.h"

struct masker {
    const struct setting *setting;
    struct edge *from_scheduler;
    struct edge *to_scheduler;

    struct mask_cache cache;
    struct guide *first_cold;
    struct guide *last_cold;
};

void masker_init(struct masker *masker);
uint64_t masker_step(void *state, uint64_t now_ns);
