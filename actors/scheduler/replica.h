/* The scheduler's dealings with one replica's KV manager and coordinator. */
#pragma once

#include "actors/scheduler/kv_client.h"
#include "actors/scheduler/mask_client.h"
#include "actors/scheduler/planner.h"

/* The fields above the gap are the caller's to set first. */
struct replica {
    const struct actor_config *config;
    uint32_t number;
    struct channel *from_kv_manager;
    struct channel *from_coordinator;
    struct channel *to_kv_manager;
    struct channel *to_coordinator;
    struct channel *to_detokenizer;
    struct channel *to_grammar_actor;

    struct run_queue run_queue;
    struct kv_client kv_client;
    struct planner planner;
    struct mask_client mask_client;

    struct step *steps[LIMITS_STEPS];
    struct step *spare_steps[LIMITS_STEPS];
    uint32_t spare_step_count;
    struct step *in_flight[DEVICE_STEPS_IN_FLIGHT]; /* by number, modulo their count */
    uint64_t steps_sent;
    uint64_t steps_done;
    struct step *abandoned[DEVICE_STEPS_IN_FLIGHT]; /* a rank may read these until GROUP_READY */
    uint32_t abandoned_count;

    bool awaits_kv_manager;
    bool is_lost;         /* until its group is ready again */
    bool is_given_up;     /* likewise, but nobody counts on that */
    bool blames_requests; /* for its last loss */
    bool is_dirty; /* something has changed since the last RESERVE, so another may get further */
};

bool replica_init(struct replica *replica, struct arena *arena,
                  struct request_table *request_table);
/* Accepts one that is zeroed below the gap. */
void replica_free(struct replica *replica);

void replica_handle_kv_manager(struct replica *replica, struct message message);
/* `is_last` if no other replica is ready. */
void replica_handle_coordinator(struct replica *replica, struct message message, bool is_last);
void replica_recycle(struct replica *replica, struct step *step);
/* Starts on another step, if there is reason to and room for it. Returns when to try again. */
uint64_t replica_reserve(struct replica *replica, uint64_t now_ns);

static inline struct replica *replica_of(const struct request_state *request_state)
{
    return OWNER_OF(request_state->run_queue, struct replica, run_queue);
}
