/* The scheduler's side of its exchanges with the grammar actor. A sequence with a grammar needs a
 * mask for each draw, and that mask can be requested only once its last token is known. */
#pragma once

#include "actors/channel.h"
#include "actors/scheduler/run_queue.h"

#define PLAN_NOW UINT64_C(0)
#define PLAN_AFTER_STEP CLOCK_NEVER

struct mask_client {
    struct run_queue *queue;
    struct channel *to_grammar_actor;
    struct mask_request *by_slot;
    uint64_t due_ns; /* until when the next step waits for the masks in flight */
};

bool mask_client_init(struct mask_client *client, struct arena *arena, struct run_queue *queue,
                      uint32_t replica, struct channel *to_grammar_actor);

/* Requests every mask that can be computed now. Returns when to plan the next step: PLAN_NOW,
 * PLAN_AFTER_STEP, or else a deadline for the masks to come. */
uint64_t mask_client_send(struct mask_client *client, uint64_t now_ns);
void mask_client_handle(struct mask_client *client, struct masked_payload masked);
