/* Assembles the actors, the channels between them, and the threads that they run on. */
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

/* Executors come last, one for each rank of each replica. The KV managers of all replicas have one
 * role, and so one thread, and so do the coordinators. */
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

/* Which roles share a thread. */
enum thread_layout {
    THREAD_LAYOUT_SEPARATE, /* none, so that the simulator can interleave them freely */
    /* The scheduler, KV manager and coordinator. They talk at every step, and none is ever slow. */
    THREAD_LAYOUT_LOCAL,
    /* The scheduler and KV manager share one. The coordinator shares another with the rank proxy,
     * which stands in for executors in other processes. */
    THREAD_LAYOUT_REMOTE,
};

/* Indexes into `channels`, of those that an engine has only one of. */
enum {
    HOST_TO_TOKENIZER,
    SCHEDULER_TO_TOKENIZER,
    TOKENIZER_TO_SCHEDULER,
    HOST_TO_DETOKENIZER,
    HOST_TO_SCHEDULER,
    SCHEDULER_TO_DETOKENIZER,
    DETOKENIZER_TO_SCHEDULER,
    SCHEDULER_TO_GRAMMAR,
    GRAMMAR_TO_SCHEDULER,
    TOKENIZER_TO_TOKENIZE_WORKER,
    TOKENIZE_WORKER_TO_TOKENIZER,
    SHARED_CHANNELS,
};

struct wiring {
    const struct actor_config *config;
    struct tokenizer_actor tokenizer;
    struct tokenize_worker tokenize_worker;
    struct grammar_actor grammar_actor;
    struct scheduler scheduler;
    struct detokenizer detokenizer;
    struct kv_manager *kv_managers; /* one for each replica, like the next two */
    struct coordinator *coordinators;
    struct replica_channels *replica_channels;
    uint32_t replica_count;
    struct executor *executors;

    struct channel *channels;
    uint32_t channel_count;
    struct actor_thread *threads; /* by role; a role that shares another's leaves its own empty */
    struct trace_track **tracks;  /* by role */
    uint32_t role_count;
    enum thread_layout thread_layout;
};

/* Wiring is built in three calls, as the limits become known. The first needs only the numbers of
 * ranks and replicas, and makes the threads' doorbells, which a device needs in order to open. */
bool wiring_init(struct wiring *wiring, struct arena *arena, const struct actor_config *config,
                 enum thread_layout thread_layout);
/* The second needs the limits of a step. After it, the coordinators can form their groups. */
bool wiring_connect(struct wiring *wiring, struct arena *arena, struct trace *trace);
/* The third needs the size of the KV pool, and makes the remaining actors. */
bool wiring_allocate(struct wiring *wiring, struct arena *arena);

struct actor_thread *wiring_thread(const struct wiring *wiring, int role);
/* Starts the threads that are not running yet. */
bool wiring_start(struct wiring *wiring, struct error *error);
void wiring_stop(struct wiring *wiring);
/* Call it once the threads have stopped, the devices have closed, and every event has been read. */
void wiring_free(struct wiring *wiring);
