/* The scheduler's side of its dealings with the masker. A sequence with a grammar can draw only
 * once it has a mask, and that can be asked for only once its last token is known. */
#pragma once

#include "actors/edge.h"
#include "actors/scheduler/run_queue.h"

struct guides {
    struct roster *roster;
    struct edge *to_masker;
    uint32_t replica;
    struct guide *by_slot;
    uint64_t due_ns; /* until when a step waits for the masks that are out */
};

/* Set the first three fields first. */
bool guides_init(struct guides *guides, struct arena *arena);

/* Asks for every mask that can be made now. Returns when the next step should be planned: at once,
 * or at a time unless the masks come sooner, or only after a step has landed. */
uint64_t guides_ask(struct guides *guides, uint64_t now_ns);
/* For MASKED. */
void guides_settle(struct guides *guides, struct message message);
