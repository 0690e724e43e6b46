/* Random work on a store, with its promises checked after every step. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/api/responses/store.h"
#include "tests/simulator/rng.h"

enum {
    KEYS = 3,
    LIMIT = 60000,
    SHARE = LIMIT / KEYS,
    STEPS = 400,
};

struct made {
    struct record *record; /* held as a running request would hold it */
    uint32_t key;
    bool is_deleted;
};

struct world {
    struct rng rng;
    struct response_store *store;
    struct made made[STEPS];
    uint32_t count;
    uint32_t refusals;
};

static size_t key_bytes(const struct world *world, uint32_t key)
{
    size_t bytes = 0;
    for (const struct made *made = world->made; made < world->made + world->count; made++)
        bytes += made->key == key && made->record->is_stored ? record_bytes(made->record) : 0;
    return bytes;
}

static char *id_of(const struct made *made)
{
    return alloc_format(RESPONSE_PREFIX "%s", made->record->id);
}

/* Usually a recent one. */
static struct made *made_pick(struct world *world)
{
    uint32_t last = world->count - 1;
    uint32_t reach = rng_chance(&world->rng, 80) ? MIN(last, 5) : last;
    return &world->made[last - rng_between(&world->rng, 0, reach)];
}

/* The record before it may have been evicted or deleted meanwhile. */
static struct made *made_create(struct world *world)
{
    struct made *previous = world->count && rng_chance(&world->rng, 75) ? made_pick(world) : NULL;
    struct record *record = record_create(&(struct failure){0});
    record->previous = previous ? record_retain(previous->record) : NULL;
    int size = (int)rng_between(&world->rng, 0, rng_chance(&world->rng, 10) ? SHARE : 2000);
    buffer_format(&record->input, "[%*s]", size, "");
    uint32_t key = previous ? previous->key : rng_between(&world->rng, 0, KEYS - 1);
    world->made[world->count] = (struct made){.record = record, .key = key};
    return &world->made[world->count++];
}

static void add_check(struct world *world)
{
    const struct made *made = made_create(world);
    size_t before[KEYS];
    size_t total = 0;
    for (uint32_t key = 0; key < KEYS; key++)
        total += before[key] = key_bytes(world, key);
    uint64_t evictions = response_store_figures(world->store).evictions;
    bool is_added = response_store_add(world->store, made->key, made->record);
    size_t chain_bytes = 0;
    for (const struct record *record = made->record; record; record = record->previous)
        chain_bytes += record_bytes(record);

    cr_assert(is_added == made->record->is_stored);
    cr_assert(is_added || chain_bytes > SHARE, "a chain within the share was refused");
    world->refusals += !is_added;
    if (!is_added || total + chain_bytes <= LIMIT)
        cr_assert(response_store_figures(world->store).evictions == evictions);
    for (uint32_t key = 0; key < KEYS; key++) {
        if (key != made->key && before[key] <= SHARE)
            cr_assert(key_bytes(world, key) == before[key], "a key lost part of its share");
    }
}

static void use_check(struct world *world)
{
    struct made *made = made_pick(world);
    uint32_t key = rng_chance(&world->rng, 70) ? made->key : (made->key + 1) % KEYS;
    bool is_there = key == made->key && made->record->is_stored && !made->is_deleted;
    SCOPED char *id = id_of(made);
    struct record *found = response_store_find(world->store, key, id);
    cr_assert(found == (is_there ? made->record : NULL));
    record_release(found);
    if (rng_chance(&world->rng, 30)) {
        cr_assert(response_store_delete(world->store, key, id) == is_there);
        made->is_deleted |= is_there;
    }
}

static void totals_check(const struct world *world)
{
    size_t total = 0;
    for (uint32_t key = 0; key < KEYS; key++)
        total += key_bytes(world, key);
    cr_assert(response_store_figures(world->store).bytes == total && total <= LIMIT);
    bool is_whole = true;
    for (const struct made *made = world->made; made < world->made + world->count; made++) {
        const struct record *record = made->record;
        is_whole &= !record->is_stored || !record->previous || record->previous->is_stored;
    }
    cr_assert(is_whole, "a stored record has lost the one before it");
}

Test(response_store, keeps_its_promises_under_random_work)
{
    uint64_t evictions = 0;
    uint32_t refusals = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct world world = {.rng.seed = seed, .store = response_store_create(LIMIT, KEYS)};
        for (int step = 0; step < STEPS; step++) {
            (!world.count || rng_chance(&world.rng, 60) ? add_check : use_check)(&world);
            totals_check(&world);
        }
        evictions += response_store_figures(world.store).evictions;
        refusals += world.refusals;
        for (const struct made *made = world.made; made < world.made + world.count; made++) {
            SCOPED char *id = id_of(made);
            response_store_delete(world.store, made->key, id);
            record_release(made->record);
        }
        cr_assert(response_store_figures(world.store).bytes == 0);
        response_store_destroy(world.store);
    }
    cr_assert(evictions > 1000 && refusals > 100, "the work must fill the store");
}

Test(response_store, a_very_long_chain_is_stored_and_freed_in_linear_time, .timeout = 60)
{
    enum {
        LENGTH = 200000
    };
    struct response_store *store = response_store_create(SIZE_MAX, 1);
    struct record *last = NULL;
    bool is_stored = true;
    for (int i = 0; i < LENGTH; i++) {
        struct record *record = record_create(&(struct failure){0});
        record->previous = last;
        is_stored &= response_store_add(store, 0, record);
        last = record;
    }
    cr_assert(is_stored && response_store_figures(store).bytes == LENGTH * record_bytes(last));
    response_store_destroy(store);
    record_release(last);
}
