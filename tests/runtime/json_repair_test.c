/* JSON that jansson refuses is repaired, and nothing else is changed. */
#include <criterion/criterion.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "runtime/json_text.h"

static struct buffer repaired(const char *text, enum json_huge_numbers huge)
{
    struct buffer out = {.allocator = &allocator_system};
    /* Without a NUL after it, so that a sanitizer sees any read past the end. */
    size_t size = strlen(text);
    char *exact = malloc(size);
    for (size_t i = 0; i < size; i++)
        exact[i] = text[i];
    json_text_repair(&out, exact, size, huge);
    free(exact);
    return out;
}

static void expect(const char *text, enum json_huge_numbers huge, const char *expected)
{
    struct buffer out = repaired(text, huge);
    cr_expect_str_eq(out.bytes, expected ? expected : text, "%s gave %s", text, out.bytes);
    buffer_free(&out);
}

Test(json_repair, a_lone_surrogate_becomes_the_replacement_character)
{
    static const char *const cases[][2] = {
        {"\"cut \\ud83d\"", "\"cut \\ufffd\""},
        {"\"\\uDE00\\uD83D\\uD83D\\uDE00\\ud83d\\u0041\"",
         "\"\\ufffd\\ufffd\\uD83D\\uDE00\\ufffd\\u0041\""},
        {"{\"\\udc00\": \"\\\"\\udbff\"}", "{\"\\ufffd\": \"\\\"\\ufffd\"}"},
        {"\"\\\\ud83d \\ud7ff \\ue000 \\u-280\""},
        {"\"\\ud83"},
        {"\"\\"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(cases[i][0], JSON_HUGE_AS_REAL, cases[i][1]);
}

Test(json_repair, a_huge_number_becomes_a_real_or_a_string)
{
    static const char *const cases[][3] = {
        {"[9223372036854775808]", "[9223372036854775808e0]", "[\"9223372036854775808\"]"},
        {"-9223372036854775809", "-9223372036854775809e0", "\"-9223372036854775809\""},
        {"[-1.5E+999,1]", "[-1.7976931348623157e308,1]", "[\"-1.5E+999\",1]"},
        {"[9223372036854775807, -9223372036854775808, 99999999999999999999.5, 1e308, 1e-999]"},
        {"[\"99999999999999999999\", 099999999999999999999, 1e999e1]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect(cases[i][0], JSON_HUGE_AS_REAL, cases[i][1]);
        expect(cases[i][0], JSON_HUGE_AS_STRING, cases[i][2]);
    }
}

Test(json_repair, any_valid_text_is_read_and_one_that_jansson_reads_is_unchanged)
{
    static const char *const in_string[] = {"\\ud83d", "\\ude00", "\\\\", "\\\"", "ud83d", "9e999"};
    static const char *const in_number[] = {"9", "99999999999", "0"};
    size_t refused_count = 0;
    for (unsigned seed = 0; seed < 5000; seed++) {
        unsigned state = seed;
        char text[256] = "[\"";
        char *end = text + strlen(text);
        for (int i = rand_r(&state) % 5; i > 0; i--)
            end = stpcpy(end, in_string[rand_r(&state) % COUNT_OF(in_string)]);
        end = stpcpy(end, seed % 2 ? "\",1" : "\",-1");
        for (int i = rand_r(&state) % 5; i > 0; i--)
            end = stpcpy(end, in_number[rand_r(&state) % COUNT_OF(in_number)]);
        sprintf(end, seed % 3 ? "]" : "e%d]", rand_r(&state) % 400);

        struct buffer out = repaired(text, seed / 2 % 2);
        json_t *before = json_loads(text, 0, NULL);
        json_t *after = json_loads(out.bytes, 0, NULL);
        cr_assert(after && (!before || strcmp(out.bytes, text) == 0), "%s", text);
        refused_count += !before;
        json_decref(before);
        json_decref(after);
        buffer_free(&out);
    }
    cr_expect(refused_count > 1000 && refused_count < 4000);
}
