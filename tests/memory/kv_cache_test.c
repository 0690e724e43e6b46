/* Sharing, eviction and isolation in the KV cache's bookkeeping. */
#include <criterion/criterion.h>
#include <string.h>

#include "memory/kv_cache.h"
#include "runtime/allocator.h"

enum {
    BLOCKS = 6,
    BLOCK_SIZE = 4,
};

static struct arena arena;
static struct kv_cache cache;

static void cache_open(void)
{
    arena.allocator = &allocator_system;
    cr_assert(kv_cache_init(&cache, &arena, BLOCKS, BLOCK_SIZE));
}

static void cache_close(void)
{
    arena_free(&arena);
}

TestSuite(kv_cache, .init = cache_open, .fini = cache_close, .timeout = 60);

/* Runs a text, one token to a letter, and says how much of it was found. */
static struct block_table text_hold(const char *salt, const char *text, uint32_t *found)
{
    uint32_t count = (uint32_t)strlen(text);
    int32_t tokens[BLOCKS * BLOCK_SIZE];
    for (uint32_t i = 0; i < count; i++)
        tokens[i] = (unsigned char)text[i];
    struct block_table table = {arena_new(&arena, BLOCKS, sizeof(uint32_t)),
                                .prefix = prefix_from_salt(0, (unsigned char)*salt)};
    *found = kv_cache_match(&cache, &table, tokens, count);
    cr_assert(kv_cache_grow(&cache, &table, count));
    kv_cache_publish(&cache, &table, tokens, count);
    return table;
}

static uint32_t text_run(const char *salt, const char *text)
{
    uint32_t found;
    struct block_table table = text_hold(salt, text, &found);
    kv_cache_release(&cache, &table);
    return found;
}

Test(kv_cache, only_whole_blocks_of_a_common_prefix_are_found)
{
    cr_assert_eq(text_run("", "aaaabbbbcc"), 0);
    cr_assert_eq(text_run("", "aaaabbbbcc"), 8);
    cr_assert_eq(text_run("", "aaaabbbX"), 4);
    cr_assert_eq(text_run("", "XXXXbbbb"), 0);
}

Test(kv_cache, a_salt_keeps_tenants_apart)
{
    text_run("one", "aaaabbbb");
    cr_assert_eq(text_run("two", "aaaabbbb"), 0);
    cr_assert_eq(text_run("one", "aaaabbbb"), 8);
}

Test(kv_cache, eviction_takes_the_tail_of_the_least_recently_used)
{
    text_run("", "aaaabbbbcccc");
    text_run("", "ddddeeeeffff");
    text_run("", "aaaabbbbcccc");
    text_run("", "gggg");
    cr_assert_eq(text_run("", "aaaabbbbcccc"), 12);
    cr_assert_eq(text_run("", "ddddeeeeffff"), 8);
}

Test(kv_cache, a_shared_block_is_held_until_its_last_holder_goes)
{
    uint32_t found;
    struct block_table first = text_hold("", "aaaabbbbc", &found);
    struct block_table second = text_hold("", "aaaabbbbd", &found);
    cr_assert_eq(cache.pool.held, 4);
    cr_assert_not(kv_cache_grow(&cache, &second, BLOCKS * BLOCK_SIZE));
    cr_assert_eq(second.count, 3);
    kv_cache_release(&cache, &first);
    cr_assert(cache.pool.held == 3 && cache.pool.cached == 0);
    kv_cache_release(&cache, &second);
    cr_assert(cache.pool.held == 0 && cache.pool.cached == 2);
}
