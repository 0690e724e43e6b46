/* What stands behind the public handles. Everything in this folder runs on the host's threads, and
 * reaches the actors only through three edges and each queue's inbox. */
#pragma once

#include "actors/executor/rank.h"
#include "actors/wiring.h"
#include "engine/request_ids.h"
#include "runtime/fork_guard.h"
#include "runtime/inbox.h"

struct troupe_tokenizer {
    struct fork_guard fork_guard;
    troupe_allocator allocator;
    struct codec *codec;
};

/* A pipeline's stage, as an engine that has lent it a queue sees it. */
struct stage_hooks {
    struct doorbell *doorbell;
    /* Whether the calling thread is one that must not wait for the queue. */
    bool (*is_calling)(const void *context);
    const void *context;
};

struct troupe_queue {
    troupe_engine *engine;
    struct inbox inbox;
    atomic_uint in_flight; /* submitted, and FINISHED not yet read */
    atomic_uint limit;
    struct stage_hooks stage_hooks; /* zeroed unless it is lent */
    troupe_queue *next;
    troupe_queue **link; /* what points to it in the engine's list */
    struct arena arena;
};

struct troupe_engine {
    struct fork_guard fork_guard;
    troupe_allocator allocator;
    struct arena arena;
    struct actor_config config;
    struct stats stats;
    struct wiring wiring;
    struct trace *trace;
    struct model *model;
    /* One of these. A rank's device is its executor's alone. */
    struct rank rank;
    struct rank_proxy *rank_proxy;
    struct rank_report report; /* of the first replica, but with the slowest transport of any */
    troupe_tokenizer tokenizer;
    troupe_info info;

    uint64_t (*now_ns)(void *context); /* the simulator brings its own */
    void *clock_context;
    uint64_t seed; /* behind the seeds of requests that bring none, and the hashes of names */

    struct request_ids request_ids;
    _Atomic uint64_t submitted;
    _Atomic uint64_t flows; /* lists so far, which numbers them */
    atomic_bool stopped;
    pthread_mutex_t queues_lock; /* among host threads; no actor takes it */
    troupe_queue *queues;
    atomic_uint stage_queues; /* queues that have a borrower */
    atomic_bool closing;
};

/* An engine is made in four moves, so that a test can put its own devices and turns in place of
 * troupe_open's: engine_new; with `setting` filled but for the pool, engine_connect; with the pool
 * and the devices, engine_furnish; then wiring_start. troupe_close undoes any part of that. */
troupe_engine *engine_new(const troupe_allocator *allocator, uint32_t ranks, uint32_t replicas,
                          enum thread_layout thread_layout);
bool engine_connect(troupe_engine *engine, struct error *error);
bool engine_allocate(troupe_engine *engine, struct error *error);
/* troupe_close, with what to tell the workers. */
troupe_status engine_close(troupe_engine *engine, const struct error *why);

/* The two halves of troupe_stop that do not wait. */
void engine_refuse_requests(troupe_engine *engine);
void engine_cancel_requests(troupe_engine *engine, const troupe_queue *only);
/* Does nothing if the request has finished, or has been cancelled. */
void engine_cancel(troupe_engine *engine, troupe_id id);

/* `requests` is the most that it will have in flight. NULL on failure. */
troupe_queue *queue_open(troupe_engine *engine, uint32_t requests, struct error *error);
bool queue_submit(troupe_queue *queue, const troupe_request *params, troupe_id *id,
                  struct error *error);
/* With a list, `asked` gives only the input and user_data. */
bool queue_submit_checked(troupe_queue *queue, troupe_list *list, const troupe_request *params,
                          troupe_id *id, struct error *error);
/* Seals the inbox if the engine has stopped and the queue has nothing in flight. */
void queue_seal_if_drained(troupe_queue *queue);

/* A queue for a thread that the host cannot stop before it closes the engine. troupe_close sets
 * `closing`, rings each borrower, and waits until every such queue has been given back. */
troupe_queue *queue_open_for_stage(troupe_engine *engine, uint32_t requests,
                                   struct stage_hooks stage_hooks, struct error *error);
void queue_close_for_stage(troupe_queue *queue);

/* Gives a new list its owner, its salt and its time of arrival. */
void list_identify(troupe_list *list, troupe_engine *engine);

/* Fails if the engine has stopped or broken. */
bool engine_check_health(const troupe_engine *engine, struct error *error);
