/* The blocks that a cache needs, against the keys that a device reads. */
#include <criterion/criterion.h>

#include "kernels/window.h"
#include "memory/cache_layout.h"

TestSuite(cache_layout, .timeout = 60);

Test(cache_layout, a_cache_needs_exactly_the_blocks_that_a_token_reads)
{
    static const uint32_t windows[] = {1, 2, 4, 5, 6, 8, 9, 17, WINDOW_WHOLE};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        struct cache_layout layout = {4, 1, {{windows[i] - 1}}};
        uint32_t peak = 0;
        for (uint32_t position = 0; position < 60; position++) {
            struct block_range needed = cache_blocks_needed(&layout, 0, position, position + 1);
            cr_assert_eq(needed.first, window_start(position, windows[i]) / 4);
            cr_assert_eq(needed.end, position / 4 + 1);
            peak = MAX(peak, needed.end - needed.first);
            cr_assert_eq(cache_peak_blocks(&layout, 0, position + 1), peak);
        }
    }
}

Test(cache_layout, the_longest_context_is_bounded_only_by_caches_that_keep_growing)
{
    struct cache_layout whole = {16, 1, {{WINDOW_WHOLE - 1}}};
    struct cache_layout window = {16, 1, {{4095}}};
    struct cache_layout mixed = {16, 4, {{4095}, {4095}, {4095}, {WINDOW_WHOLE - 1}}};
    cr_assert_eq(cache_layout_longest_context(&whole, 312, 32768), 312 * 16);
    cr_assert_eq(cache_layout_longest_context(&whole, 312, 1001), 1001);
    cr_assert_eq(cache_layout_longest_context(&window, 257, 32768), 32768);
    cr_assert_eq(cache_layout_longest_context(&window, 256, 32768), 4096);
    cr_assert_eq(cache_layout_longest_context(&mixed, 4 * 312, 32768), (4 * 312 - 3 * 257) * 16);
}
