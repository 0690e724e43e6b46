/* Only a bound that is too large is rewritten, and it admits no value that the original does not.
 */
#include "text/reply/schema_bounds.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

TestSuite(schema_bounds, .timeout = 60);

static struct buffer rewritten(const char *text)
{
    struct buffer out = {.allocator = &allocator_system};
    schema_bounds_rewrite(text, &out);
    cr_assert_not(out.failed);
    return out;
}

Test(schema_bounds, an_unsigned_bound_moves_inward_by_a_rounding_at_most)
{
    unsigned seed = 1;
    for (int i = 0; i < 2000; i++) {
        uint64_t bound = 1ULL << 63 | (uint64_t)rand_r(&seed) << 32 | (uint64_t)rand_r(&seed);
        bool is_maximum = i % 2;
        char text[64];
        snprintf(text, sizeof text, "{\"%s\":%ju}", is_maximum ? "maximum" : "minimum",
                 (uintmax_t)bound);
        struct buffer out = rewritten(text);
        long double moved = strtold(strchr(out.bytes, ':') + 1, NULL) - (long double)bound;
        long double inward = is_maximum ? -moved : moved;
        cr_assert(inward >= 0 && inward <= 4096 && strstr(out.bytes, "e0}"), "%s", out.bytes);
        buffer_free(&out);
    }
}

Test(schema_bounds, text_with_no_such_bound_is_unchanged)
{
    static const char *const pieces[] = {
        "\"",
        "\\",
        ":",
        " ",
        "{",
        "\"maximum\"",
        "\"maximum\":1,",
        "\"const\":99999999999999999999,",
        "\"minimum\":99999999999999999999.5",
        "\"maximum\":99999999999999999999e1",
    };
    unsigned seed = 2;
    for (int i = 0; i < 5000; i++) {
        char text[512] = " ";
        for (int n = rand_r(&seed) % 12; n > 0; n--) {
            size_t size = strlen(text);
            snprintf(text + size, sizeof text - size, "%s",
                     pieces[rand_r(&seed) % COUNT_OF(pieces)]);
        }
        struct buffer out = rewritten(text);
        cr_assert_str_eq(out.bytes, text);
        buffer_free(&out);
    }
}
