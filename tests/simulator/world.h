/* One simulated run: the production engine with no threads, toy devices under it, and clients on
 * top. The seed picks the limits, the workload, the faults, and who moves next. */
#pragma once

#include "engine/engine.h"
#include "tests/simulator/rng.h"
#include "tests/simulator/toy_model.h"
#include "tests/support/test_allocator.h"

/* Far longer than the slowest mover waits for its turn. */
#define WORLD_TIMEOUT_NS (60 * NS_PER_S)

enum {
    WORLD_MAX_REPLICAS = 3,
    WORLD_MAX_RANKS = 4, /* in all */
    WORLD_MAX_THREADS = ROLE_EXECUTOR + WORLD_MAX_RANKS,
    WORLD_MAX_BATCH = 8,
    WORLD_MAX_QUEUE = 24,
    WORLD_MAX_BLOCKS = MAX_CACHES * (5 * TOY_MAX_CONTEXT / 4 + 2), /* in a pool, or in swap */
};

/* What happened, summed over runs, to show that the runs reach every path. */
#define TALLIES(X)             \
    X(requests)                \
    X(steps)                   \
    X(preemptions)             \
    X(recomputes_if_preempted) \
    X(recomputes_if_rank_lost) \
    X(recomputes_if_moved)     \
    X(swap_ins)                \
    X(swapped_blocks)          \
    X(recomputed_tokens)       \
    X(prefix_hit_tokens)       \
    X(hits_past_a_window)      \
    X(unpublished_blocks)      \
    X(shrunken_chunks)         \
    X(swaps_past_a_window)     \
    X(moves_with_a_full_index) \
    X(shared_prompt_tokens)    \
    X(draft_tokens)            \
    X(draft_tokens_accepted)   \
    X(ahead_with_drafts)       \
    X(ahead_without_drafts)    \
    X(masked_requests)         \
    X(discarded_draws)         \
    X(drafts_in_free_text)     \
    X(stop_strings)            \
    X(busy)                    \
    X(too_long)                \
    X(cancelled)               \
    X(timed_out)               \
    X(not_finite)              \
    X(out_of_memory)           \
    X(lost_with_device)        \
    X(group_restarts)          \
    X(lost_while_forming)      \
    X(moved_requests)          \
    X(replicas_outlived)       \
    X(replicas_returned)       \
    X(lethal_requests)         \
    X(moves_while_stalled)     \
    X(list_items)              \
    X(worker_tasks)            \
    X(shared_grammars)         \
    X(hung_steps)              \
    X(shutdowns)

struct tally {
#define X(name) uint64_t name;
    TALLIES(X)
#undef X
};

/* Something that can move: an actor thread, a rank's supervisor or the clients. */
struct mover {
    uint32_t weight; /* how likely it is to move next, if it can */
    uint32_t seen;   /* a thread's doorbell, before it last ran */
    uint64_t due_ns; /* when it asked to */
};

struct world {
    struct rng rng;
    struct rng draft_rng; /* separate, so that drafts change no other choice of a run */
    uint64_t now_ns;
    uint64_t moves;
    uint64_t digest; /* of every move and event */
    struct test_allocator allocator;
    troupe_engine *engine;
    struct supervisor *supervisors[WORLD_MAX_RANKS];
    struct clients *clients;
    struct tally *tally;
    bool can_recover;
    bool has_tenants;
    uint32_t lethal_steps;             /* that have been launched */
    uint32_t accidents;                /* faults of ranks that no request caused */
    bool may_fail[WORLD_MAX_REPLICAS]; /* it may have been given up with good reason */
    bool was_given_up[WORLD_MAX_REPLICAS];
    /* For each slot: steps sent when last not finished. */
    uint64_t running_at_step[WORLD_MAX_REPLICAS][WORLD_MAX_BATCH];
};

/* Returns the digest. If a promise is broken, it says which and how to replay it, and exits. */
uint64_t world_run(uint64_t seed, const struct codec *codec, struct tally *tally);

static inline void world_allow_failure(struct world *world, uint32_t rank, bool is_for_good)
{
    world->may_fail[rank / world->engine->config.limits.ranks] |= is_for_good;
}

/* Only with its last replica. */
static inline bool world_may_have_failed(const struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        if (!world->may_fail[i])
            return false;
    }
    return true;
}

static inline void world_note(struct world *world, uint64_t fact)
{
    world->digest = draw_bits(world->digest, fact);
}
