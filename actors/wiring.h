/* The six actors, the edges between them, and the stages that they run on. */
#pragma once

#include "actors/coordinator.h"
#include "actors/detokenizer.h"
#include "actors/executor.h"
#include "actors/kv_manager.h"
#include "actors/scheduler.h"
#include "actors/tokenizer.h"
#include "runtime/stage.h"

/* Executors come last, one for each rank. */
enum role {
    ROLE_HOST = -1,
    ROLE_TOKENIZER,
    ROLE_SCHEDULER,
    ROLE_KV_MANAGER,
    ROLE_COORDINATOR,
    ROLE_DETOKENIZER,
    ROLE_EXECUTOR,
};

struct wiring {
    struct tokenizer_actor tokenizer;
    struct scheduler scheduler;
    struct kv_manager kv_manager;
    struct coordinator coordinator;
    struct detokenizer detokenizer;
    struct executor *executors;

    struct edge *edges;
    uint32_t edge_count;
    struct stage *stages; /* by role; that of an actor who shares another's stays empty */
    uint32_t role_count;
    bool shares_stage;
};

/* The first half, which gives devices a stage to wake. With `shares_stage`, the scheduler, KV
 * manager and coordinator take turns on one: they talk every step, and none is ever slow. */
bool wiring_init(struct wiring *wiring, struct arena *arena, uint32_t ranks, bool shares_stage);
struct stage *wiring_stage(const struct wiring *wiring, int role);

/* The second half, once the limits are known and every executor has its device. */
bool wiring_connect(struct wiring *wiring, struct arena *arena, const struct setting *setting,
                    struct trace *trace);

bool wiring_start(struct wiring *wiring, struct error *error);
/* Stops the threads and closes the devices. Every request must have been read to its end. */
void wiring_free(struct wiring *wiring);
