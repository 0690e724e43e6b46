/* The engine behind the public handle. Everything in this folder runs on the host's threads, and
 * reaches the running actors only through three channels, each queue's inbox and the statistics. */
#pragma once

#include "actors/executor/rank.h"
#include "actors/wiring.h"
#include "engine/request_ids.h"
#include "runtime/fork_guard.h"

struct troupe_tokenizer {
    struct fork_guard fork_guard;
    troupe_allocator allocator;
    struct codec *codec;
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
    /* An engine has either a rank in this process, whose device only the executor uses, or a proxy.
     */
    struct rank rank;
    struct rank_proxy *rank_proxy;
    struct rank_report report; /* of the first replica, but with the slowest transport of any */
    troupe_tokenizer tokenizer;
    troupe_info info;

    uint64_t (*now_ns)(void *context); /* the simulator replaces it */
    void *clock_context;
    uint64_t seed; /* for the seeds of requests that have none, and the hashes of names */

    struct request_ids request_ids;
    _Atomic uint64_t submitted;
    _Atomic uint64_t flows; /* the number of lists so far, which gives each its flow */
    atomic_bool stopped;
    pthread_mutex_t queues_lock; /* among host threads; no actor takes it */
    troupe_queue *queues;
    atomic_uint stage_queues; /* the open queues of pipeline stages */
    atomic_bool closing;
};

/* An engine is made in four calls, so that a test can supply its own devices and run the actors
 * itself. engine_new comes first. engine_connect needs `config`, except for the size of the KV
 * pool. engine_allocate needs that size too, and wiring_start needs the devices. troupe_close
 * undoes any number of these. */
troupe_engine *engine_new(const troupe_allocator *allocator, uint32_t ranks, uint32_t replicas,
                          enum thread_layout thread_layout);
bool engine_connect(troupe_engine *engine, struct error *error);
bool engine_allocate(troupe_engine *engine, struct error *error);

/* Does nothing if the request has finished, or has been cancelled. */
void engine_cancel(troupe_engine *engine, troupe_id id);
/* Cancels the requests of one queue, or all requests if `only` is NULL. */
void engine_cancel_requests(troupe_engine *engine, const troupe_queue *only);

/* Fails if the engine has stopped or failed. */
bool engine_check_health(const troupe_engine *engine, struct error *error);
