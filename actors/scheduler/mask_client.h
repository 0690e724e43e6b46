/* The scheduler's side of its exchanges with the grammar actor. A sequence with a grammar needs a
 * mask for each draw, and that mask can be requested only once its last token is known.
 *
 * A sequence is free while its masks allow every token, as in the text around tool calls. Its draws
 * and drafts are then planned like any other sequence's, and each mask is computed while its step
 * runs. A draw whose mask turns out to ban a token, or comes too late, is discarded and made again.
 * Always: a draw that is kept is the one that its mask would have given. */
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
void mask_client_handle(struct masked_payload masked);

/* Call it for each draw of a running sequence with a grammar, as its result comes. False if the
 * draw must be discarded. */
bool mask_client_check_draw(struct sequence *sequence, const struct plan_sample *sample,
                            int32_t token);
