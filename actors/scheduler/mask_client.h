/* The scheduler's side of its dealings with the grammar actor. A sequence with a grammar can draw
 * only once it has a mask, and that can be asked for only once its last token is known. */
#pragma once

#include "actors/channel.h"
#include "actors/scheduler/run_queue.h"

struct mask_client {
    struct run_queue *run_queue;
    struct channel *to_grammar_actor;
    uint32_t replica;
    struct mask_request *by_slot;
    uint64_t due_ns; /* until when a step waits for the masks that are out */
};

/* Set the first three fields first. */
bool mask_client_init(struct mask_client *mask_client, struct arena *arena);

/* Asks for every mask that can be made now. Returns when the next step should be planned: at once,
 * or at a time unless the masks come sooner, or only after a step has landed. */
uint64_t mask_client_ask(struct mask_client *mask_client, uint64_t now_ns);
/* For MASKED. */
void mask_client_settle(struct mask_client *mask_client, struct message message);
