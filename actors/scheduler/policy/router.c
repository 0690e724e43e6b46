/* A request goes where it costs least: the prompt tokens that would have to be computed there, and
 * the sequences that it would share steps with. So a conversation stays with its cache until that
 * replica is busier than the cache is worth. */
#include "actors/scheduler/policy/router.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"

enum {
    TOKENS_PER_SEQUENCE = 128, /* what one more live sequence costs, in prompt tokens */
    CELLS_PER_BLOCK = 2,
    MAX_CELLS = 1 << 20,
};

/* A walk along a prompt, whose hash covers the salt and all the blocks so far. */
struct walk {
    const struct request *request;
    uint32_t tokens;
    uint64_t hash;
};

bool router_init(struct router *router, struct arena *arena, const struct actor_config *config,
                 struct request_table *request_table, struct replica *replicas)
{
    const struct limits *limits = &config->limits;
    *router = (struct router){config, request_table, .replicas = replicas};
    if (limits->replicas == 1 || !limits->prefix_cache)
        return true;
    router->cells = MIN((uint64_t)CELLS_PER_BLOCK * limits->kv_blocks, MAX_CELLS);
    router->prefixes = arena_new(arena, (size_t)limits->replicas * router->cells, sizeof(uint32_t));
    return router->prefixes;
}

static struct walk walk_start(const struct request *request)
{
    return (struct walk){request, .hash = request->salt.high ^ request->salt.low};
}

/* The last token is always computed, so its block does not count. */
static bool walk_on(struct walk *walk, const struct router *router)
{
    uint32_t size = router->config->limits.step.block_size;
    if (router->cells == 0 || walk->tokens + size >= request_prompt_count(walk->request))
        return false;
    walk->hash =
        XXH64(request_prompt(walk->request) + walk->tokens, size * sizeof(int32_t), walk->hash);
    walk->tokens += size;
    return true;
}

static uint32_t *walk_cell(const struct walk *walk, const struct router *router, uint32_t replica)
{
    return &router->prefixes[(size_t)replica * router->cells + (walk->hash >> 32) % router->cells];
}

static uint64_t replica_cost(const struct replica *replica, uint64_t uncached_tokens)
{
    uint64_t cost = uncached_tokens + (uint64_t)TOKENS_PER_SEQUENCE * replica->run_queue.live;
    return replica->is_lost ? UINT64_MAX : cost;
}

struct replica *router_choose(struct router *router, const struct request *request)
{
    uint32_t count = router->config->limits.replicas;
    uint32_t cached[GROUP_MAX_RANKS] = {0};
    for (struct walk walk = walk_start(request); walk_on(&walk, router);) {
        for (uint32_t i = 0; i < count; i++) {
            if (*walk_cell(&walk, router, i) == (uint32_t)walk.hash)
                cached[i] = walk.tokens;
        }
    }
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    /* Ties go round, or an engine that is seldom busy would use only its first replica's cache. */
    for (uint32_t turn = 0; turn < count; turn++) {
        uint32_t i = (router->request_table->sequences_added + turn) % count;
        uint64_t cost =
            replica_cost(&router->replicas[i], request_prompt_count(request) - cached[i]);
        best = cost < least ? i : best;
        least = MIN(least, cost);
    }
    for (struct walk walk = walk_start(request); walk_on(&walk, router);)
        *walk_cell(&walk, router, best) = (uint32_t)walk.hash;
    return &router->replicas[best];
}

void router_forget(struct router *router, const struct replica *replica)
{
    if (router->cells)
        memset(router->prefixes + (size_t)replica->number * router->cells, 0,
               router->cells * sizeof *router->prefixes);
}

static void request_state_move(const struct router *router, struct request_state *request_state,
                               struct replica *replica)
{
    replica_of(request_state)->is_dirty = replica->is_dirty = true;
    run_queue_adopt(&replica->run_queue, request_state);
    stat_add(&router->config->stats->moved_requests, 1);
}

static void replica_evacuate(struct router *router, const struct replica *replica)
{
    for (uint32_t place = 0; replica->run_queue.live > 0; place++) {
        struct request_state *request_state = router->request_table->requests[place];
        if (request_state && request_state->live > 0 && replica_of(request_state) == replica)
            request_state_move(router, request_state,
                               router_choose(router, request_state->request));
    }
}

static bool replica_is_full(const struct replica *replica)
{
    return replica->run_queue.free_slot_count == 0 || replica->kv_client.was_refused;
}

static bool replica_has_room(const struct replica *replica)
{
    return !replica->is_lost && !replica_is_full(replica) &&
           replica->run_queue.live < replica->config->limits.step.max_batch;
}

/* Each hand-over leaves the two more even than they were. */
static void replica_relieve(const struct router *router, struct replica *full,
                            struct replica *other)
{
    for (struct sequence *first;
         replica_has_room(other) && (first = run_queue_first_waiting(&full->run_queue));) {
        struct request_state *request_state = first->request_state;
        if (request_state->was_handed_over || !request_state_can_move(request_state) ||
            other->run_queue.live + request_state->live >= full->run_queue.live)
            return;
        request_state->was_handed_over = true;
        request_state_move(router, request_state, other);
    }
}

void router_balance(struct router *router)
{
    struct replica *end = router->replicas + router->config->limits.replicas;
    for (struct replica *from = router->replicas; from < end; from++) {
        for (struct replica *to = router->replicas; to < end && from->run_queue.live > 0; to++) {
            if (from->is_lost && !to->is_lost)
                replica_evacuate(router, from);
            else if (replica_is_full(from))
                replica_relieve(router, from, to);
        }
    }
}
