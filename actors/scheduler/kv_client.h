/* The scheduler's side of its exchanges with a KV manager: it writes each message from the run
 * queue, and applies the reply to the run queue. Nothing else may change the queue in between. */
#pragma once

#include "actors/config.h"
#include "actors/protocol.h"
#include "actors/scheduler/run_queue.h"

struct kv_client {
    const struct actor_config *config;
    struct run_queue *queue;
    struct block_batch batch;
    struct sequence **requesters; /* the sequence of each request in the batch */
    uint32_t max_admissions;      /* in one batch; few while the pool is full */
    bool admission_was_refused;   /* in the last batch, for lack of blocks */
    bool has_more_to_free;        /* the batch had no room for some ended sequences */
    struct sequence *victim;      /* to preempt if the batch is denied; NULL until it is chosen */
    struct sequence *resuming;    /* from RESUMABLE until RESUMED */
    struct block_request resume_request;
    bool has_resumed_since_granted;
    /* A request whose history could not be allocated. It fails once the reply has come. */
    struct request_state *out_of_memory;
};

bool kv_client_init(struct kv_client *client, struct arena *arena,
                    const struct actor_config *config, struct run_queue *queue);
/* Frees the ended sequences of a batch that got no reply. */
void kv_client_free(struct kv_client *client);

/* Frees the ended sequences, grows the running ones, and admits waiting ones to free slots. */
struct message kv_client_compose_reserve(struct kv_client *client, struct step *step);
/* For the reply to RESERVE. True if another RESERVE could get further at once. */
bool kv_client_apply_batch(struct kv_client *client, struct block_batch *batch);

/* After DENIED. No step may be in flight. */
struct message kv_client_compose_preempt(struct kv_client *client);
void kv_client_apply_preemption(struct kv_client *client, struct swap swap);

/* After RESUMABLE. */
struct message kv_client_compose_resume(struct kv_client *client);
void kv_client_apply_resume(struct kv_client *client, uint32_t restored_tokens);
