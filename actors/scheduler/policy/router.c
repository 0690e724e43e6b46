/* A request goes to the replica where it costs least. The cost counts the prompt tokens to compute
 * there, and the sequences that it would share steps with. So a conversation stays with its prefix
 * cache until that replica's load outweighs the saving. */
#include "actors/scheduler/policy/router.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"

enum {
    TOKENS_PER_SEQUENCE = 128, /* the cost of one more sequence, in prompt tokens */
    CELLS_PER_BLOCK = 2,
    MAX_CELLS = 1 << 20,
};

/* A position in a prompt. Its hash covers the salt and all the blocks before it. */
struct prefix_cursor {
    const struct request *request;
    uint32_t tokens;
    uint64_t hash;
};

bool router_init(struct router *router, struct arena *arena, const struct actor_config *config,
                 struct request_table *table, struct replica *replicas)
{
    const struct limits *limits = &config->limits;
    *router = (struct router){config, table, .replicas = replicas};
    if (limits->replicas == 1 || !limits->prefix_cache)
        return true;
    router->cells = MIN((uint64_t)CELLS_PER_BLOCK * limits->kv_blocks, MAX_CELLS);
    router->prefixes = arena_new(arena, (size_t)limits->replicas * router->cells, sizeof(uint32_t));
    return router->prefixes;
}

static struct prefix_cursor cursor_start(const struct request *request)
{
    return (struct prefix_cursor){request, .hash = request->salt.high ^ request->salt.low};
}

/* The last token is always computed, so its block does not count. */
static bool cursor_advance(struct prefix_cursor *cursor, const struct router *router)
{
    uint32_t size = router->config->limits.device.block_size;
    if (router->cells == 0 || cursor->tokens + size >= request_prompt_count(cursor->request))
        return false;
    cursor->hash = XXH64(request_prompt(cursor->request) + cursor->tokens, size * sizeof(int32_t),
                         cursor->hash);
    cursor->tokens += size;
    return true;
}

static uint32_t *cursor_cell(const struct prefix_cursor *cursor, const struct router *router,
                             uint32_t replica)
{
    return &router
                ->prefixes[(size_t)replica * router->cells + (cursor->hash >> 32) % router->cells];
}

static uint64_t replica_cost(const struct replica *replica, uint64_t uncached_tokens)
{
    uint64_t cost = uncached_tokens + (uint64_t)TOKENS_PER_SEQUENCE * replica->queue.live_sequences;
    return replica->is_lost ? UINT64_MAX : cost;
}

struct replica *router_choose(struct router *router, const struct request *request)
{
    uint32_t count = router->config->limits.replicas;
    uint32_t cached[ENGINE_MAX_RANKS] = {0};
    for (struct prefix_cursor cursor = cursor_start(request); cursor_advance(&cursor, router);) {
        for (uint32_t i = 0; i < count; i++) {
            if (*cursor_cell(&cursor, router, i) == (uint32_t)cursor.hash)
                cached[i] = cursor.tokens;
        }
    }
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    /* Ties rotate, or a lightly loaded engine would use only its first replica's prefix cache. */
    for (uint32_t offset = 0; offset < count; offset++) {
        uint32_t i = (router->table->sequences_added + offset) % count;
        uint64_t cost =
            replica_cost(&router->replicas[i], request_prompt_count(request) - cached[i]);
        best = cost < least ? i : best;
        least = MIN(least, cost);
    }
    for (struct prefix_cursor cursor = cursor_start(request); cursor_advance(&cursor, router);)
        *cursor_cell(&cursor, router, best) = (uint32_t)cursor.hash;
    return &router->replicas[best];
}

void router_clear_prefixes(struct router *router, const struct replica *replica)
{
    if (router->cells)
        memset(router->prefixes + (size_t)replica->number * router->cells, 0,
               router->cells * sizeof *router->prefixes);
}

static void request_move(const struct router *router, struct request_state *state,
                         struct replica *replica)
{
    replica_of(state)->is_dirty = replica->is_dirty = true;
    run_queue_move(state, &replica->queue);
    stat_add(&router->config->stats->moved_requests, 1);
}

static void replica_move_all(struct router *router, const struct replica *replica)
{
    for (uint32_t index = 0; replica->queue.live_sequences > 0; index++) {
        struct request_state *state = router->table->requests[index];
        if (state && state->live_sequences > 0 && replica_of(state) == replica)
            request_move(router, state, router_choose(router, state->request));
    }
}

static bool replica_is_full(const struct replica *replica)
{
    return replica->queue.free_slot_count == 0 || replica->kv_client.admission_was_refused;
}

static bool replica_has_room(const struct replica *replica)
{
    return !replica->is_lost && !replica_is_full(replica) &&
           replica->queue.live_sequences < replica->config->limits.device.max_batch;
}

/* Each move leaves the two replicas' loads more even than before. */
static void replica_rebalance(const struct router *router, struct replica *full,
                              struct replica *other)
{
    for (struct sequence *first;
         replica_has_room(other) && (first = run_queue_first_waiting(&full->queue));) {
        struct request_state *state = first->parent;
        if (state->was_rebalanced || !run_queue_can_move(state) ||
            other->queue.live_sequences + state->live_sequences >= full->queue.live_sequences)
            return;
        state->was_rebalanced = true;
        request_move(router, state, other);
    }
}

void router_balance(struct router *router)
{
    struct replica *end = router->replicas + router->config->limits.replicas;
    for (struct replica *from = router->replicas; from < end; from++) {
        for (struct replica *to = router->replicas; to < end && from->queue.live_sequences > 0;
             to++) {
            if (from->is_lost && !to->is_lost)
                replica_move_all(router, from);
            else if (replica_is_full(from))
                replica_rebalance(router, from, to);
        }
    }
}
