/* A queue: where a host submits requests and reads their events. */
#pragma once

#include "engine/engine.h"
#include "runtime/inbox.h"

/* How an engine that is closing reaches the pipeline stage that owns a queue. */
struct stage_hooks {
    struct doorbell *doorbell;
    /* Whether the calling thread is the pipeline's, and so must not wait for the queue to close. */
    bool (*is_calling)(const void *context);
    const void *context;
};

struct troupe_queue {
    troupe_engine *engine;
    struct inbox inbox;
    atomic_uint in_flight; /* submitted, and FINISHED not yet read */
    atomic_uint limit;
    struct stage_hooks stage_hooks; /* zeroed unless a stage owns the queue */
    troupe_queue *next;
    troupe_queue **link; /* the pointer that leads to it in the engine's list */
    struct arena arena;
};

/* `requests` is the most that the queue will have in flight. NULL on failure. */
troupe_queue *queue_open(troupe_engine *engine, uint32_t requests, struct error *error);
bool queue_submit(troupe_queue *queue, const troupe_request *params, troupe_id *id,
                  struct error *error);
/* For parameters that have been checked. With a list, they give only the input and user_data. */
bool queue_submit_checked(troupe_queue *queue, troupe_list *list, const troupe_request *params,
                          troupe_id *id, struct error *error);
/* Seals the inbox if the engine has stopped and the queue has nothing in flight. */
void queue_seal_if_drained(troupe_queue *queue);

/* A queue for a pipeline stage, whose thread the host cannot stop before it closes the engine.
 * troupe_close sets `closing`, wakes each such stage, and waits for it to close its queue. */
troupe_queue *queue_open_for_stage(troupe_engine *engine, uint32_t requests,
                                   struct stage_hooks stage_hooks, struct error *error);
void queue_close_for_stage(troupe_queue *queue);

/* Gives a new list its owner, its salt and its time of arrival. */
void list_identify(troupe_list *list, troupe_engine *engine);
