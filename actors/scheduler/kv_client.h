/* The scheduler's side of its dealings with the KV manager: what to ask, and what the answers mean
 * for the run queue. Between a question and its answer nothing else may change the run queue. */
#pragma once

#include "actors/config.h"
#include "actors/scheduler/run_queue.h"

struct kv_client {
    const struct actor_config *config;
    struct run_queue *run_queue;
    struct block_batch batch;
    struct sequence **requesters; /* whose each claim is */
    uint32_t most_admissions;     /* to offer at once: few while the pool keeps refusing them */
    bool was_refused;             /* the pool had no room for the last admission offered */
    bool left_leavers;            /* more could have left than one block batch holds */
    struct sequence *victim; /* who gives way if the block batch is denied, once that is known */
    struct request_state
        *unseatable; /* memory ran out for its history; it fails once the answer is in */
};

bool kv_client_init(struct kv_client *kv_client, struct arena *arena,
                    const struct actor_config *config, struct run_queue *run_queue);
/* Frees the leavers of a block batch that was never answered. */
void kv_client_free(struct kv_client *kv_client);

/* Releases whoever can leave, grows whoever runs, and offers the free slots to whoever waits. */
struct block_batch *kv_client_compose(struct kv_client *kv_client, struct step *step);
/* After GRANTED or DENIED. True if there is more to release already, so it is worth asking again.
 */
bool kv_client_settle(struct kv_client *kv_client);

/* After DENIED, with the run queue unchanged since. No step may be in flight. */
struct block_request *kv_client_compose_preemption(struct kv_client *kv_client);
void kv_client_settle_preemption(struct kv_client *kv_client);
