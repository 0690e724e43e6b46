/* Builds a world from a seed, and moves whatever has been woken until nothing is left to do. */
#include "tests/simulator/world.h"

#include "tests/simulator/block_checks.h"
#include "tests/simulator/checks.h"
#include "tests/simulator/clients.h"
#include "tests/simulator/resume_checks.h"
#include "tests/simulator/supervisor.h"

enum {
    MOVER_CLIENTS = WORLD_MAX_THREADS,
    MOVER_RANKS,
    MOVERS = MOVER_RANKS + WORLD_MAX_RANKS,
    /* Counted from when the faults stop. */
    BUDGET_STEPS = 30000,
    BUDGET_MOVES = 100 * BUDGET_STEPS,
};

static uint64_t world_now_ns(void *world)
{
    return ((struct world *)world)->now_ns;
}

/* One cache with no window, caches that all have windows, or a mix of the two kinds. */
static struct cache_set caches_pick(struct rng *rng)
{
    uint32_t kind = rng_between(rng, 0, 2);
    if (kind == 0)
        return (struct cache_set){1, {WINDOW_WHOLE}};
    struct cache_set caches = {.count = kind + (rng_chance(rng, 30) ? rng_between(rng, 1, 2) : 0)};
    caches.count = rng_chance(rng, 2) ? MAX_CACHES : caches.count;
    for (uint32_t cache = 0; cache < caches.count; cache++)
        caches.windows[cache] = rng_between(rng, TOY_MIN_WINDOW, rng_chance(rng, 70) ? 12 : 48);
    if (kind == 2)
        caches.windows[rng_between(rng, 0, caches.count - 1)] = WINDOW_WHOLE;
    return caches;
}

static void limits_pick(struct limits *limits, struct rng *rng)
{
    struct device_limits *step = &limits->device;
    step->block_size = 4U << rng_between(rng, 0, 2);
    step->max_context = rng_between(rng, 2, TOY_MAX_CONTEXT);
    step->max_batch = rng_between(rng, 1, WORLD_MAX_BATCH);
    step->step_tokens = step->max_batch + rng_between(rng, 0, rng_chance(rng, 30) ? 2 : 64);
    step->max_samples = step->max_batch + rng_between(rng, 1, 8);
    step->max_biases = step->max_batch * LIMITS_MAX_BIASES;
    step->mask_words = TOY_MASK_WORDS;
    step->caches = caches_pick(rng);
    /* From the least that is allowed: one sequence of the longest context. */
    struct cache_layout layout = limits_cache_layout(step);
    uint32_t least = 1;
    while ((uint64_t)least * layout.count < cache_layout_peak_blocks(&layout, step->max_context))
        least++;
    limits->kv_blocks =
        least + rng_between(rng, 0,
                            rng_chance(rng, 60)
                                ? 2
                                : 4 * (rng_chance(rng, 50) ? least : limits_table_blocks(limits)));
    limits->swap_blocks = rng_chance(rng, 60) ? rng_between(rng, 1, 3 * least) : 0;
    limits->max_queue = rng_between(rng, 1, rng_chance(rng, 25) ? 3 : WORLD_MAX_QUEUE);
    limits->prefix_cache = rng_chance(rng, 75);
    limits->context_remedy = "";
}

static void drafts_pick(struct limits *limits, struct rng *rng)
{
    if (rng_chance(rng, 50))
        return;
    limits->max_drafts = rng_between(rng, 1, PLAN_MAX_DRAFTS);
    limits->step_cost_rows = 1U << rng_between(rng, 2, 10);
}

/* So low that the toy's requests reach the worker, and wait for room for their grammars. */
static void tokenizer_limits_pick(struct tokenizer_limits *limits, struct rng *rng)
{
    limits->short_bytes = rng_between(rng, 0, 40);
    limits->class_edges[GRAMMAR_SMALL] = rng_between(rng, 8, 30);
    limits->class_edges[GRAMMAR_MEDIUM] = rng_between(rng, 30, 60);
    limits->class_bytes = rng_between(rng, 1, 4096);
    limits->tiny_edges = 8;
}

static void world_open(struct world *world, const struct codec *codec)
{
    struct rng *rng = &world->rng;
    uint32_t replicas = rng_chance(rng, 40) ? rng_between(rng, 2, WORLD_MAX_REPLICAS) : 1;
    uint32_t ranks = rng_between(rng, 1, WORLD_MAX_RANKS / replicas);
    test_allocator_init(&world->allocator, 0);
    troupe_engine *engine =
        engine_new(&world->allocator.allocator, ranks, replicas,
                   rng_chance(rng, 25) ? THREAD_LAYOUT_LOCAL : THREAD_LAYOUT_SEPARATE);
    world->engine = engine;
    engine->now_ns = world_now_ns;
    engine->clock_context = world;
    engine->seed = rng->seed;

    struct actor_config *config = &engine->config;
    limits_pick(&config->limits, rng);
    drafts_pick(&config->limits, &world->draft_rng);
    config->vocabulary = (struct vocabulary){codec, TINY_MODEL_TOKENS, {TOY_END}, 1};
    /* Swap is the cheaper above a length from 0 to 16. */
    config->costs = (struct resume_costs){rng_between(rng, 0, 16), 0, 1};
    world->can_recover = rng_chance(rng, 60);
    /* A GPU's defaults make the recovery window as long as the step timeout. */
    uint64_t recovery_ns = rng_between(rng, 1, 3) * WORLD_TIMEOUT_NS;
    config->timeouts =
        (struct timeouts){WORLD_TIMEOUT_NS, world->can_recover ? recovery_ns : 0, WORLD_TIMEOUT_NS};
    world->has_tenants = rng_chance(rng, 50);
    struct error error;
    require(world, engine_connect(engine, &error) && engine_allocate(engine, &error), "%s",
            error.message);
    if (rng_chance(rng, 30))
        engine->wiring.grammar_actor.cache.max_bytes =
            0; /* so that output is fed again and again */
    if (rng_chance(rng, 50))
        tokenizer_limits_pick(&engine->wiring.tokenizer.limits, rng);
    for (uint32_t rank = 0; rank < ranks * replicas; rank++)
        world->supervisors[rank] = supervisor_new(world, rank);
    world->clients = clients_new(world);
    if (rng_chance(rng, 15))
        world->allocator.fail_at = world->allocator.requests + rng_between(rng, 1, 400);
}

/* When a mover can next move. A thread can only if its doorbell rang or it asked for that time. */
static uint64_t mover_due_ns(const struct world *world, const struct mover *mover, uint32_t index)
{
    const struct wiring *wiring = &world->engine->wiring;
    if (index == MOVER_CLIENTS)
        return clients_due_ns(world->clients);
    if (index >= MOVER_RANKS) {
        const struct supervisor *supervisor = world->supervisors[index - MOVER_RANKS];
        return supervisor ? supervisor_due_ns(supervisor) : CLOCK_NEVER;
    }
    if (index >= wiring->role_count)
        return CLOCK_NEVER;
    return doorbell_count(&wiring->threads[index].doorbell) != mover->seen ? 0 : mover->due_ns;
}

static void mover_move(struct world *world, struct mover *mover, uint32_t index)
{
    world_note(world, index);
    world->moves++;
    if (index == MOVER_CLIENTS) {
        clients_move(world->clients);
    } else if (index >= MOVER_RANKS) {
        supervisor_move(world->supervisors[index - MOVER_RANKS]);
    } else {
        struct actor_thread *thread = &world->engine->wiring.threads[index];
        mover->seen = doorbell_count(&thread->doorbell);
        mover->due_ns = actor_thread_run_once(thread, world->now_ns);
    }
}

/* Moves one of those that can, or lets time pass until one can. False if none ever will. */
static bool world_move(struct world *world, struct mover *movers)
{
    uint64_t soonest_ns = CLOCK_NEVER;
    uint32_t total_weight = 0;
    uint32_t chosen = MOVERS;
    for (uint32_t i = 0; i < MOVERS; i++) {
        uint64_t due_ns = mover_due_ns(world, &movers[i], i);
        soonest_ns = MIN(soonest_ns, due_ns);
        if (due_ns > world->now_ns)
            continue;
        total_weight += movers[i].weight;
        if (rng_between(&world->rng, 1, total_weight) <= movers[i].weight)
            chosen = i;
    }
    if (chosen == MOVERS) {
        world->now_ns = soonest_ns;
        return soonest_ns != CLOCK_NEVER;
    }
    mover_move(world, &movers[chosen], chosen);
    world->now_ns += rng_between(&world->rng, 0, 10) * NS_PER_MS;
    checks_run(world);
    block_checks_run(world);
    clients_check_endings(world->clients,
                          mover_due_ns(world, &movers[ROLE_SCHEDULER], ROLE_SCHEDULER),
                          mover_due_ns(world, &movers[ROLE_TOKENIZER], ROLE_TOKENIZER));
    world->tally->worker_tasks += chosen == ROLE_TOKENIZE_WORKER;
    return true;
}

static void world_play(struct world *world)
{
    struct mover movers[MOVERS];
    for (uint32_t i = 0; i < MOVERS; i++)
        movers[i] = (struct mover){1U << rng_between(&world->rng, 0, 6), .due_ns = CLOCK_NEVER};

    uint64_t calm_steps = 0;
    uint64_t calm_moves = 0;
    /* A host that is shutting down closes as soon as it may, whatever the actors are in the middle
     * of. */
    while (!clients_have_shut_down(world->clients) && world_move(world, movers)) {
        uint64_t steps = world->engine->stats.steps;
        if (world->now_ns < CLIENTS_CALM_NS) {
            calm_steps = steps;
            calm_moves = world->moves;
        }
        require(world,
                steps - calm_steps < BUDGET_STEPS && world->moves - calm_moves < BUDGET_MOVES,
                "starved: a request is unfinished long after the last fault");
    }
    if (!clients_have_shut_down(world->clients)) {
        require(world, clients_are_done(world->clients),
                "stuck: nobody is awake, and work remains");
        block_checks_run_at_rest(world);
        checks_run_at_rest(world);
    }
}

uint64_t world_run(uint64_t seed, const struct codec *codec, struct tally *tally)
{
    struct world world = {
        .rng.seed = seed, .draft_rng.seed = seed + (UINT64_C(1) << 63), .tally = tally};
    checks_watch(&world);
    resume_checks_watch(&world);
    world_open(&world, codec);
    world_play(&world);

    const struct stats *stats = &world.engine->stats;
    tally->steps += stats->steps;
    tally->preemptions += stats->preemptions;
    tally->swapped_blocks += stats->swapped_blocks;
    tally->recomputed_tokens += stats->recomputed_tokens;
    tally->prefix_hit_tokens += stats->prefix_hit_tokens;
    tally->shared_prompt_tokens += stats->shared_prompt_tokens;
    tally->draft_tokens += stats->draft_tokens;
    tally->draft_tokens_accepted += stats->draft_tokens_accepted;
    tally->group_restarts += stats->group_restarts;
    tally->moved_requests += stats->moved_requests;
    for (uint32_t i = 0; !stats->failure && i < world.engine->wiring.replica_count; i++)
        tally->replicas_outlived += world.engine->wiring.scheduler.replicas[i].is_given_up;

    for (uint32_t rank = 0; rank < limits_all_ranks(&world.engine->config.limits); rank++)
        supervisor_free(world.supervisors[rank]);
    clients_free(world.clients);
    troupe_close(world.engine);
    world.engine = NULL;
    require(&world, world.allocator.live == 0, "%zu allocations leaked",
            (size_t)world.allocator.live);
    checks_watch(NULL);
    return world.digest;
}
