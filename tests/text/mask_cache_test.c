/* What masks cost in work and memory, and that neither changes them. */
#include "text/grammar/mask_cache.h"

#include "runtime/integer.h"
#include "tests/support/measured_allocator.h"
#include "tests/support/test_allocator.h"
#include "tests/text/schema_texts.h"

enum {
    SLICE = 1 << 14,
    ROOMY = 1 << 26,
};

static struct test_codec test_codec;
static struct error error;

static void begin(void)
{
    test_codec_open(&test_codec, HERMES, false);
}

static void finish(void)
{
    test_codec_close(&test_codec);
}

TestSuite(mask_cache, .timeout = 120, .init = begin, .fini = finish);

static struct mask_cache cache_make(const troupe_allocator *allocator, size_t max_bytes)
{
    return (struct mask_cache){
        .arena.allocator = allocator,
        .trie = {codec_tokenizer(test_codec.codec), codec_markup(test_codec.codec),
                 .token_count = codec_token_count(test_codec.codec)},
        .max_bytes = max_bytes,
    };
}

static struct mask_query query_make(const char *schema, const char *text)
{
    return query_after(&test_codec, schema_grammar(&test_codec, schema), text);
}

/* Returns the work that it took. */
static uint64_t query_fill(struct mask_cache *cache, struct mask_query *query)
{
    uint64_t before = cache->work;
    if (mask_cache_fill(cache, query, UINT64_MAX, &error) != MASK_MADE)
        cr_assert_fail("%s", error.message);
    return cache->work - before;
}

static bool masks_are_equal(const struct mask_query *a, const struct mask_query *b)
{
    size_t words = divide_up(codec_token_count(test_codec.codec), 32);
    return memcmp(a->mask, b->mask, words * sizeof *a->mask) == 0;
}

/* Whether `byte` may follow the text. */
static bool is_next(const char *schema, const char *text, char byte)
{
    struct mask_cache cache = cache_make(&allocator_system, ROOMY);
    struct mask_query query = query_make(schema, text);
    query_fill(&cache, &query);
    mask_cache_free(&cache);
    return query_allows(&query, byte);
}

static const char *const samples[][2] = {
    {"{'properties': {'a': {'maxLength': 9}, 'b': {}}, 'additionalProperties': true}",
     "{'b': [{'x': 12}], 'ab': '', 'a': 'aaaaaaaa\\n'}"},
    {"{'pattern': '^(.{1,5}\\\\s?){1,6}$'}", "'aaa aaaaaa aa aaaaaaaaaa'"},
    {"{'items': {'anyOf': [{'$ref': '#'}, {'items': {'$ref': '#'}, 'maxItems': 2}]}}",
     "[[[[],[[]],[]]]]"},
};

static void query_fill_in_turn(struct mask_cache *cache, struct mask_query *queries, size_t count,
                               uint64_t slice)
{
    for (uint32_t left = (1U << count) - 1; left;) {
        for (size_t i = 0; i < count; i++) {
            enum mask_outcome outcome =
                left >> i & 1 ? mask_cache_fill(cache, &queries[i], slice, &error) : MASK_MADE;
            if (outcome == MASK_FAILED)
                cr_assert_fail("%s", error.message);
            left &= ~((uint32_t)(outcome == MASK_MADE) << i);
        }
    }
}

Test(mask_cache, masks_are_the_same_in_any_slices_and_with_no_room_at_all)
{
    for (int trial = 0; trial < 4; trial++) {
        struct mask_cache whole = cache_make(&allocator_system, ROOMY);
        struct mask_cache sliced = cache_make(&allocator_system, trial % 2 ? ROOMY : 0);
        struct mask_query expected[COUNT_OF(samples)];
        struct mask_query queries[COUNT_OF(samples)];
        for (size_t i = 0; i < COUNT_OF(samples); i++) {
            expected[i] = query_make(samples[i][0], samples[i][1]);
            queries[i] = query_make(samples[i][0], samples[i][1]);
        }
        for (size_t count = 0; count < strlen(samples[0][1]); count++) {
            for (size_t i = 0; i < COUNT_OF(samples); i++) {
                expected[i].output_count = queries[i].output_count =
                    (uint32_t)MIN(count, strlen(samples[i][1]) - 1);
                query_fill(&whole, &expected[i]);
            }
            query_fill_in_turn(&sliced, queries, COUNT_OF(queries), trial < 2 ? 1 : 700);
            for (size_t i = 0; i < COUNT_OF(samples); i++)
                cr_assert(masks_are_equal(&expected[i], &queries[i]), "%zu, after %zu", i, count);
        }
        mask_cache_free(&whole);
        mask_cache_free(&sliced);
    }
}

Test(mask_cache, a_pin_passes_on_when_its_sequence_never_comes_back)
{
    struct mask_cache cache = cache_make(&allocator_system, 0);
    struct mask_query gone = query_make(samples[0][0], samples[0][1]);
    struct mask_query query = query_make(samples[1][0], "'aaa");
    cr_assert_eq(mask_cache_fill(&cache, &gone, 1, &error), MASK_UNFINISHED);
    query_fill_in_turn(&cache, &query, 1, 1);
    cr_expect(query_allows(&query, '"'));
    mask_cache_free(&cache);
}

Test(mask_cache, slow_patterns_stay_within_the_bound_and_leave_a_small_neighbour_warm)
{
    struct measured_allocator measured;
    measured_allocator_init(&measured);
    struct mask_cache cache = cache_make(&measured.allocator, 8 << 20);
    struct mask_query neighbour = query_make(samples[0][0], "{'a': 'a");
    query_fill(&cache, &neighbour);
    neighbour.cursor_ref = (struct cursor_ref){0};
    uint64_t warm_work = query_fill(&cache, &neighbour);
    const char *text = text_repeated(&test_codec, "'", "a", 400, "");
    struct mask_query hogs[4];
    for (uint32_t i = 0; i < COUNT_OF(hogs); i++) {
        const char *schema = text_repeated(&test_codec, "{'maxLength': 700, 'pattern': '^(.{1,20}",
                                           "b?", i + 1, "){1,40}$'}");
        hogs[i] = query_make(schema, text);
    }
    query_fill_in_turn(&cache, hogs, COUNT_OF(hogs), SLICE);
    cr_expect_gt(cache.priority_floor, 0, "nothing was evicted");
    cr_expect_leq(measured.peak_bytes, cache.max_bytes);
    neighbour.cursor_ref = (struct cursor_ref){0};
    cr_expect_eq(query_fill(&cache, &neighbour), warm_work);
    mask_cache_free(&cache);
    cr_expect_eq(measured.bytes, 0);
}

Test(mask_cache, a_request_that_is_too_complex_fails_alone_and_every_time)
{
    const char *schema = "{'items': {'$ref': '#'}}";
    const char *deep = text_repeated(&test_codec, "", "[", 60000, "");
    for (int is_roomy = 0; is_roomy < 2; is_roomy++) {
        struct mask_cache cache = cache_make(&allocator_system, is_roomy ? ROOMY : 1 << 20);
        struct mask_query shallow = query_make(schema, deep + 57000);
        query_fill(&cache, &shallow);
        for (int attempt = 0; attempt < 2; attempt++) {
            struct mask_query query = query_make(schema, deep);
            cr_assert_eq(mask_cache_fill(&cache, &query, UINT64_MAX, &error), MASK_FAILED);
            cr_expect(strstr(error.message, "too many ways"));
        }
        query_fill(&cache, &shallow);
        cr_expect(query_allows(&shallow, ']'));
        mask_cache_free(&cache);
    }
}

Test(mask_cache, no_token_opens_an_array_or_object_at_the_greatest_depth)
{
    const char *deep = text_repeated(&test_codec, "", "[", 1000, "");
    cr_expect(is_next("{}", deep + 1, '[') && is_next("{}", deep + 1, '{'));
    cr_expect(!is_next("{}", deep, '[') && !is_next("{}", deep, '{'));
    cr_expect(is_next("{}", deep, '1') && is_next("{}", deep, ']'));

    struct mask_cache cache = cache_make(&allocator_system, ROOMY);
    struct mask_query query = query_make("{'properties': {'': {'$ref': '#'}}}",
                                         text_repeated(&test_codec, "", "{'':", 1000, " "));
    cr_assert_eq(mask_cache_fill(&cache, &query, UINT64_MAX, &error), MASK_FAILED);
    cr_expect(strstr(error.message, "nested 1000 levels deep"), "%s", error.message);
    mask_cache_free(&cache);
}

Test(mask_cache, a_long_string_needs_no_new_mask_for_each_length)
{
    struct mask_cache cache = cache_make(&allocator_system, ROOMY);
    struct mask_query query =
        query_make("{'maxLength': 65535}", text_repeated(&test_codec, "'", "a", 500, ""));
    query.output_count = 1;
    uint64_t cold_work = query_fill(&cache, &query);
    uint64_t max_work = 0;
    while (++query.output_count <= 500) {
        uint64_t work = query_fill(&cache, &query);
        max_work = MAX(max_work, work);
    }
    cr_expect_lt(max_work, cold_work / 4);
    mask_cache_free(&cache);
}

Test(mask_cache, large_maxima_hold_exactly)
{
    cr_expect(
        is_next("{'maxLength': 40000}", text_repeated(&test_codec, "'", "a", 39999, ""), 'a'));
    cr_expect_not(
        is_next("{'maxLength': 40000}", text_repeated(&test_codec, "'", "a", 40000, ""), 'a'));
    cr_expect(is_next("{'maxItems': 5000}", text_repeated(&test_codec, "[", "1,", 4998, "1"), ','));
    cr_expect_not(
        is_next("{'maxItems': 5000}", text_repeated(&test_codec, "[", "1,", 4999, "1"), ','));
}

Test(mask_cache, nested_repeats_cost_the_same_at_any_length)
{
    struct mask_cache cache = cache_make(&allocator_system, ROOMY);
    const char *schema = "{'pattern': '^(.{1,80}\\\\s?){1,40}$', 'minLength': 1}";
    struct mask_query query = query_make(schema, text_repeated(&test_codec, "'", "a", 3200, ""));
    cr_expect_lt(query_fill(&cache, &query), 3200 * 2000);
    cr_expect(query_allows(&query, ' ') && query_allows(&query, '"') && !query_allows(&query, 'a'));
    mask_cache_free(&cache);
}

Test(mask_cache, a_thousand_optional_members_come_once_each)
{
    const char *schema =
        text_repeated(&test_codec, "{'properties': {'z': {}", ", '@': {}", 1000, "}}");
    cr_expect(is_next(schema, text_repeated(&test_codec, "{", "'@':0,", 999, "'z':0"), ','));
    cr_expect_not(is_next(schema, text_repeated(&test_codec, "{'z':0", ",'@':0", 1000, ""), ','));
    cr_expect_not(is_next(schema, text_repeated(&test_codec, "{", "'@':0,", 1000, "'"), '1'));
}

Test(mask_cache, alternatives_that_nest_do_not_multiply)
{
    const char *schema = text_repeated(
        &test_codec, "{'anyOf': [{'type': 'null'}",
        ", {'properties': {'kind': {'const': @}, 'in': {'$ref': '#'}}, 'required': ['kind']}", 20,
        "]}");
    const char *opened = text_repeated(&test_codec, "", "{'in':", 50, "null");
    const char *text = text_repeated(&test_codec, opened, ",'kind':1}", 49, "");
    cr_expect(is_next(schema, text, ','));
    cr_expect_not(is_next(schema, text, '}'));
}

Test(mask_cache, an_enum_may_have_more_values_than_a_state_has_items)
{
    const char *schema = text_repeated(&test_codec, "{'enum': ['z'", ", 'v@'", 50000, "]}");
    cr_expect(is_next(schema, "'v4999", '9'));
    cr_expect_not(is_next(schema, "'v5000", '0'));
}

Test(mask_cache, a_lack_of_memory_fails_one_query_and_harms_no_later_one)
{
    struct mask_cache reference = cache_make(&allocator_system, ROOMY);
    struct mask_query expected = query_make(samples[0][0], "{'b': [1], 'a': 'a");
    struct mask_query query = query_make(samples[0][0], "{'b': [1], 'a': 'a");
    query_fill(&reference, &expected);
    struct test_allocator failing;
    for (size_t at = 1; at == 1 || test_allocator_has_failed(&failing); at++) {
        test_allocator_init(&failing, at);
        struct mask_cache cache = cache_make(&failing.allocator, 0);
        query.cursor_ref = (struct cursor_ref){0};
        for (enum mask_outcome outcome;
             (outcome = mask_cache_fill(&cache, &query, 4000, &error)) != MASK_MADE;)
            cr_assert(outcome == MASK_UNFINISHED || error.status == TROUPE_NO_MEMORY);
        cr_assert(masks_are_equal(&expected, &query));
        mask_cache_free(&cache);
        cr_assert_eq(failing.live, 0);
    }
    mask_cache_free(&reference);
}
