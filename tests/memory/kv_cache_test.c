/* Sharing, eviction, windows and isolation in the KV cache. In place of KV, a block holds a hash of
 * its salt, its cache and all the text up to its end. */
#include <criterion/criterion.h>
#include <string.h>

#include "kernels/draw.h"
#include "memory/kv_cache.h"
#include "runtime/allocator.h"

enum {
    BLOCK_SIZE = 4,
    MAX_BLOCKS = 4096,
    MAX_TOKENS = 96,
    ALL = UINT32_MAX,
};

static struct arena arena = {.allocator = &allocator_system};
static struct kv_cache kv;
static uint64_t contents[MAX_BLOCKS];

static void cache_close(void)
{
    arena_free(&arena);
}

TestSuite(kv_cache, .fini = cache_close, .timeout = 60);

/* The arguments after the pool's size are each cache's lookback. */
#define OPEN(blocks, ...)                                                                    \
    cache_open(blocks, (struct cache_layout){BLOCK_SIZE,                                     \
                                             COUNT_OF(((struct cache_spec[]){__VA_ARGS__})), \
                                             {__VA_ARGS__}})

static void cache_open(uint32_t blocks, struct cache_layout layout)
{
    arena_free(&arena);
    uint32_t max_tokens = cache_layout_longest_context(&layout, blocks, MAX_TOKENS);
    cr_assert(kv_cache_init(&kv, &arena, &(struct kv_cache_config){layout, blocks, 2, max_tokens}));
}

/* A sequence, with one token for each letter of its text. */
struct run {
    struct kv_sequence *sequence;
    uint64_t salt;
    int32_t tokens[MAX_TOKENS];
    uint32_t length;
    uint32_t found;
};

static uint64_t contents_of(const struct run *run, uint32_t cache, uint32_t index)
{
    uint64_t hash = draw_bits(run->salt, cache);
    for (uint32_t i = 0; i < (index + 1) * BLOCK_SIZE; i++)
        hash = draw_bits(hash, i < run->length ? run->tokens[i] : 0);
    return hash;
}

static struct run run_make(uint32_t slot, uint64_t salt, const char *text)
{
    struct run run = {&kv.sequences[slot], salt, .length = (uint32_t)strlen(text)};
    for (uint32_t i = 0; i < run.length; i++)
        run.tokens[i] = (unsigned char)text[i];
    return run;
}

static void chunk_compute(const struct run *run, uint32_t position, uint32_t end)
{
    for (uint32_t cache = 0; cache < kv.layout.count; cache++) {
        const struct block_table *table = &run->sequence->tables[cache];
        struct block_range needed = cache_blocks_needed(&kv.layout, cache, position, end);
        cr_assert(table->held.first == needed.first && table->held.end >= needed.end);
        for (uint32_t i = needed.first; i < needed.end; i++) {
            if (i >= position / BLOCK_SIZE)
                contents[table->blocks[i]] = contents_of(run, cache, i);
            else if (contents[table->blocks[i]] != contents_of(run, cache, i))
                cr_assert_fail("block %u of cache %u has the wrong contents", i, cache);
        }
    }
}

/* Computes what the prefix cache lacks, in chunks of up to `chunk` tokens. It publishes nothing. */
static void run_prefill(struct run *run, uint32_t chunk)
{
    kv_cache_open(&kv, run->sequence, prefix_from_salt(0, run->salt), UINT32_MAX);
    run->found = kv_cache_match(&kv, run->sequence, run->tokens, run->length);
    for (uint32_t position = run->found, end; position < run->length; position = end) {
        cr_assert(kv_cache_grow(&kv, run->sequence, run->length));
        end = MIN(position + chunk, run->length);
        uint32_t covered = kv_cache_add_spare(&kv, run->sequence, end);
        end = MIN(end, covered);
        cr_assert_gt(end, position);
        chunk_compute(run, position, end);
        kv_cache_advance(&kv, run->sequence, end, end);
    }
}

static void run_publish(const struct run *run)
{
    kv_cache_publish(&kv, run->sequence, run->tokens, run->length);
}

static struct run text_hold(uint32_t slot, uint64_t salt, const char *text)
{
    struct run run = run_make(slot, salt, text);
    run_prefill(&run, 8);
    run_publish(&run);
    return run;
}

/* Returns how much of the text was found. */
static uint32_t text_run(uint64_t salt, const char *text)
{
    struct run run = text_hold(1, salt, text);
    kv_cache_release(&kv, run.sequence);
    return run.found;
}

/* ---- One cache with no window ---- */

Test(kv_cache, only_whole_blocks_of_a_common_prefix_are_found)
{
    OPEN(6, {ALL});
    cr_assert_eq(text_run(0, "aaaabbbbcc"), 0);
    cr_assert_eq(text_run(0, "aaaabbbbcc"), 8);
    cr_assert_eq(text_run(0, "aaaabbbX"), 4);
    cr_assert_eq(text_run(0, "XXXXbbbb"), 0);
}

Test(kv_cache, a_salt_keeps_tenants_apart)
{
    OPEN(12, {ALL}, {3});
    text_run(1, "aaaabbbb");
    cr_assert_eq(text_run(2, "aaaabbbb"), 0);
    cr_assert_eq(text_run(1, "aaaabbbb"), 8);
}

Test(kv_cache, eviction_takes_the_tail_of_the_least_recently_used)
{
    OPEN(6, {ALL});
    text_run(0, "aaaabbbbcccc");
    text_run(0, "ddddeeeeffff");
    text_run(0, "aaaabbbbcccc");
    text_run(0, "gggg");
    cr_assert_eq(text_run(0, "aaaabbbbcccc"), 12);
    cr_assert_eq(text_run(0, "ddddeeeeffff"), 8);
}

Test(kv_cache, a_shared_block_is_held_until_its_last_holder_goes)
{
    OPEN(6, {ALL});
    struct run first = text_hold(0, 0, "aaaabbbbc");
    struct run second = text_hold(1, 0, "aaaabbbbd");
    cr_assert_eq(kv.pool.held, 4);
    cr_assert_not(kv_cache_grow(&kv, second.sequence, 6 * BLOCK_SIZE));
    cr_assert_eq(second.sequence->tables[0].held.end, 3);
    kv_cache_release(&kv, first.sequence);
    cr_assert(kv.pool.held == 3 && kv.pool.cached == 0);
    kv_cache_release(&kv, second.sequence);
    cr_assert(kv.pool.held == 0 && kv.pool.cached == 2);
}

/* ---- Windows ---- */

#define LONG_TEXT "aaaabbbbccccddddeeeeffffgggghhhhiiiijjjj"

Test(kv_cache, a_window_holds_only_its_last_blocks)
{
    OPEN(64, {ALL}, {7});
    text_hold(0, 0, LONG_TEXT);
    cr_assert_eq(kv.pool.held, 10 + 2);
}

Test(kv_cache, a_block_that_left_its_window_is_shared_only_once_it_is_published)
{
    OPEN(64, {7});
    struct run first = run_make(0, 0, LONG_TEXT);
    run_prefill(&first, 8);
    struct run early = run_make(1, 0, "aaaabbbbccccX");
    run_prefill(&early, 8);
    kv_cache_release(&kv, early.sequence);
    cr_assert_eq(early.found, 0);
    run_publish(&first);
    cr_assert_eq(text_run(0, "aaaabbbbccccX"), 12);
}

Test(kv_cache, blocks_that_are_never_published_are_freed)
{
    OPEN(64, {7});
    struct run run = run_make(0, 0, LONG_TEXT);
    run_prefill(&run, 8);
    kv_cache_release(&kv, run.sequence);
    cr_assert(kv.pool.held == 0 && kv.pool.cached == 0);
}

Test(kv_cache, the_last_window_is_found_after_all_earlier_blocks_were_evicted)
{
    OPEN(3, {7});
    text_run(0, LONG_TEXT);
    cr_assert_eq(text_run(0, LONG_TEXT "k"), 40);
    cr_assert_eq(text_run(0, "aaaabbbbccccX"), 0);
}

/* ---- Seeded texts ---- */

static uint32_t pick(uint64_t *state, uint32_t count)
{
    *state = draw_bits(*state, 1);
    return (uint32_t)(*state % count);
}

static struct cache_layout layout_pick(uint64_t *state)
{
    struct cache_layout layout = {BLOCK_SIZE, .count = 1 + pick(state, 4)};
    for (uint32_t cache = 0; cache < layout.count; cache++)
        layout.caches[cache].lookback = pick(state, 4) ? 1 + pick(state, 20) : ALL;
    return layout;
}

/* It often starts like an earlier one. */
static struct run run_pick(uint64_t *state, const struct run *earlier, uint32_t earlier_count)
{
    struct run run = {kv.sequences, pick(state, 2), .length = 1 + pick(state, MAX_TOKENS)};
    for (uint32_t i = 0; i < run.length; i++)
        run.tokens[i] = 1 + (int32_t)pick(state, 3);
    if (earlier_count > 0)
        memcpy(run.tokens, earlier[pick(state, earlier_count)].tokens,
               pick(state, run.length + 1) * sizeof *run.tokens);
    return run;
}

enum {
    SEEDS = 200,
    RUNS = 20,
};

Test(kv_cache, in_a_roomy_pool_windows_lose_no_hit)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t state = seed;
        cache_open(MAX_BLOCKS, layout_pick(&state));
        struct run runs[RUNS];
        for (uint32_t i = 0; i < RUNS; i++) {
            struct run *run = &runs[i];
            *run = run_pick(&state, runs, i);
            uint32_t common = 0;
            for (const struct run *other = runs; other < run; other++) {
                uint32_t same = 0;
                while (other->salt == run->salt && same < MIN(other->length, run->length) &&
                       other->tokens[same] == run->tokens[same])
                    same++;
                common = MAX(common, same);
            }
            run_prefill(run, 1 + pick(&state, 40));
            cr_assert_eq(run->found, common / BLOCK_SIZE * BLOCK_SIZE, "seed %d", (int)seed);
            run_publish(run);
            kv_cache_release(&kv, run->sequence);
        }
    }
}

static bool is_cached(uint64_t wanted)
{
    for (uint32_t block = 0; block < kv.pool.total; block++) {
        if (contents[block] == wanted && prefix_index_has(&kv.index, block))
            return true;
    }
    return false;
}

/* By the blocks' contents, without the trie. */
static uint32_t longest_served(const struct run *run)
{
    uint32_t position = run->length / BLOCK_SIZE * BLOCK_SIZE;
    for (; position > 0; position -= BLOCK_SIZE) {
        bool is_served = true;
        for (uint32_t cache = 0; is_served && cache < kv.layout.count; cache++) {
            struct block_range kept = cache_blocks_needed(&kv.layout, cache, position, position);
            for (uint32_t i = kept.first; is_served && i < kept.end; i++)
                is_served = is_cached(contents_of(run, cache, i));
        }
        if (is_served)
            break;
    }
    return position;
}

Test(kv_cache, in_a_tight_pool_a_hit_is_the_longest_prefix_that_every_cache_can_serve)
{
    uint32_t hits = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t state = seed;
        struct cache_layout layout = layout_pick(&state);
        cache_open((uint32_t)cache_layout_peak_blocks(&layout, MAX_TOKENS) + pick(&state, 60),
                   layout);
        struct run runs[RUNS];
        for (uint32_t i = 0; i < RUNS; i++) {
            runs[i] = run_pick(&state, runs + i - MIN(i, 2), MIN(i, 2));
            uint32_t expected = longest_served(&runs[i]);
            run_prefill(&runs[i], 1 + pick(&state, 40));
            cr_assert_eq(runs[i].found, expected, "seed %d", (int)seed);
            hits += expected > 0;
            if (pick(&state, 5) > 0)
                run_publish(&runs[i]);
            kv_cache_release(&kv, runs[i].sequence);
        }
        kv_cache_invalidate(&kv);
        cr_assert(kv.pool.held == 0 && kv.pool.cached == 0);
    }
    cr_assert_gt(hits, SEEDS);
}
