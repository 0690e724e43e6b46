/* The actors, the edges between them, and the stages that they run on. */
#pragma once

#include "actors/coordinator/coordinator.h"
#include "actors/detokenizer/detokenizer.h"
#include "actors/executor/executor.h"
#include "actors/grammar/grammar_actor.h"
#include "actors/kv_manager/kv_manager.h"
#include "actors/scheduler/scheduler.h"
#include "actors/tokenizer/tokenize_worker.h"
#include "actors/tokenizer/tokenizer.h"
#include "runtime/actor_thread.h"

/* Executors come last, one for each rank of each replica. The replicas' KV managers take turns in
 * one role, and so do their coordinators. */
enum role {
    ROLE_HOST = -1,
    ROLE_TOKENIZER,
    ROLE_SCHEDULER,
    ROLE_KV_MANAGER,
    ROLE_COORDINATOR,
    ROLE_DETOKENIZER,
    ROLE_GRAMMAR,
    ROLE_TOKENIZE_WORKER,
    ROLE_EXECUTOR,
};

/* Who shares a stage. */
enum thread_layout {
    THREAD_LAYOUT_SEPARATE,
    /* The scheduler, KV manager and coordinator: they talk every step, and none is ever slow. */
    THREAD_LAYOUT_LOCAL,
    /* The scheduler and KV manager; and the coordinator with a rank proxy, which stands in for
     * executors that are in other processes. */
    THREAD_LAYOUT_REMOTE,
};

struct wiring {
    struct tokenizer_actor tokenizer;
    struct tokenize_worker tokenize_worker;
    struct grammar_actor grammar_actor;
    struct scheduler scheduler;
    struct detokenizer detokenizer;
    struct kv_manager *kv_managers; /* one for each replica, like the next */
    struct coordinator *coordinators;
    uint32_t replica_count;
    struct executor *executors;

    struct channel *channels;
    uint32_t channel_count;
    struct actor_thread *threads; /* by role; that of an actor who shares another's stays empty */
    uint32_t role_count;
    enum thread_layout thread_layout;
};

/* The first move, once the limits have their ranks and replicas. It gives devices a stage to wake.
 */
bool wiring_init(struct wiring *wiring, struct arena *arena, const struct limits *limits,
                 enum thread_layout thread_layout);
struct actor_thread *wiring_thread(const struct wiring *wiring, int role);

/* The second, once the limits of a step are known. From here on the coordinator can run. */
bool wiring_connect(struct wiring *wiring, struct arena *arena, const struct actor_config *config,
                    struct trace *trace);
/* The third, once the pool's size is. */
bool wiring_allocate(struct wiring *wiring, struct arena *arena);

/* Starts the stages that are not running yet. */
bool wiring_start(struct wiring *wiring, struct error *error);
void wiring_stop(struct wiring *wiring);
/* Once the threads have stopped, the devices have closed, and every request is read to its end. */
void wiring_free(struct wiring *wiring);
