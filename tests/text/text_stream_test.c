/* Streamed text: what is released when, and where it stops. */
#include "runtime/integer.h"
#include "runtime/utf8.h"
#include "tests/support/test_allocator.h"
#include "tests/text/tokenizer/sample.h"
#include "text/reply/text_stream.h"

#define BROKEN "\uFFFD"
#define STOPS(...)                                          \
    .stops = table_make((const char *const[]){__VA_ARGS__}, \
                        sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

static struct arena tables = {.allocator = &allocator_system};
static struct codec *byte_level;
static struct codec *sentencepiece;

static struct codec *codec_make(const char *base)
{
    struct error error;
    struct path folder = sample_write(base, "{}");
    struct codec *codec =
        codec_load(&(troupe_options){.model = folder.text}, &allocator_system, &error);
    folder_remove(&folder);
    cr_assert(codec, "%s", error.message);
    return codec;
}

static void codecs_make(void)
{
    byte_level = codec_make(SAMPLE_BYTE_LEVEL);
    sentencepiece = codec_make(SAMPLE_SENTENCEPIECE);
}

static void codecs_free(void)
{
    codec_free(byte_level);
    codec_free(sentencepiece);
    arena_free(&tables);
}

static struct stop_table table_make(const char *const *strings, size_t count)
{
    struct stop_table table;
    cr_assert(stop_table_init(&table, strings, count, &tables));
    return table;
}

TestSuite(text_stream, .timeout = 60, .init = codecs_make, .fini = codecs_free);

static int32_t id_of(const struct codec *codec, const char *spelling, size_t size)
{
    int32_t id = tokenizer_find(codec_tokenizer(codec), spelling, size);
    return id >= 0 ? id : (int32_t)strtol(spelling + 1, NULL, 16);
}

/* `tokens` are spellings, or # and an id in hex, with | between. `expected` is the text that each
 * token releases, and then the text that finishing releases, with ! for a stop. */
static void expect_pieces(struct text_stream_config config, const char *tokens,
                          const char *expected)
{
    struct text_stream *stream = text_stream_new(&config, &allocator_system);
    struct buffer out = {.allocator = &allocator_system};
    bool stopped = false;
    for (const char *at = tokens; *at && !stopped;) {
        size_t size = strcspn(at, "|");
        stopped = text_stream_push(stream, id_of(config.codec, at, size), &out);
        buffer_append(&out, "|", !stopped);
        at += size + (at[size] == '|');
    }
    buffer_append(&out, "!", stopped || text_stream_finish(stream, &out));
    cr_expect_str_eq(out.bytes, expected, "%s gave \"%s\", not \"%s\"", tokens, out.bytes,
                     expected);
    buffer_free(&out);
    text_stream_free(stream);
}

Test(text_stream, character_waits_for_its_last_byte)
{
    struct text_stream_config config = {.codec = byte_level};
    expect_pieces(config, "a|#E4|#BD|#A0|Ġhell", "a|||你| hell|");
}

Test(text_stream, byte_level_replaces_each_broken_sequence_once)
{
    struct text_stream_config config = {.codec = byte_level};
    expect_pieces(config, "#E4|#BD|a|#80|#F0|#9F", "||" BROKEN "a|" BROKEN "|||" BROKEN);
    expect_pieces(config, "#ED|#A0|#C0", "|" BROKEN BROKEN "|" BROKEN "|");
}

Test(text_stream, run_of_fallback_bytes_is_valid_or_replaced_as_a_whole)
{
    struct text_stream_config config = {.codec = sentencepiece};
    expect_pieces(config, "#0A|#C3|#A9|a", "|||\néa|");
    expect_pieces(config, "#0A|#C3|a", "||" BROKEN BROKEN "a|");
    expect_pieces(config, "#0A|#80|#0A|a|#C3", "|" BROKEN BROKEN "|" BROKEN "|a||" BROKEN);
}

Test(text_stream, leading_space_is_dropped_only_at_the_start_of_a_document)
{
    int32_t context[] = {id_of(sentencepiece, "<s>", 3), id_of(sentencepiece, "b", 1)};
    struct text_stream_config config = {.codec = sentencepiece, .context = context};
    expect_pieces(config, "▁|▁a", "| a|");
    config.context_count = 1;
    expect_pieces(config, "▁a|▁a", "a| a|");
    config.context_count = 2;
    expect_pieces(config, "▁a|▁a", " a| a|");
}

Test(text_stream, special_tokens_are_spelt_only_if_asked_and_unknown_ids_never)
{
    struct text_stream_config config = {.codec = sentencepiece};
    expect_pieces(config, "<s>|#FFFF|#-1|▁a", "|||a|");
    config.keep_special_tokens = true;
    expect_pieces(config, "<s>|#FFFF|▁a", "<s>|| a|");
}

Test(text_stream, start_of_a_stop_string_is_held_until_it_is_ruled_out)
{
    struct text_stream_config config = {.codec = byte_level, STOPS("aab")};
    expect_pieces(config, "a|a|a|c|a", "||a|aac||a");
    expect_pieces(config, "aa|aa|b|c", "|aa|!");
}

Test(text_stream, earliest_of_the_stops_that_a_token_completes_wins)
{
    expect_pieces((struct text_stream_config){.codec = byte_level, STOPS("e", "xhell")}, "y|x|hell",
                  "y||!");
}

Test(text_stream, stop_string_in_fallback_bytes_stops_at_once)
{
    expect_pieces((struct text_stream_config){.codec = sentencepiece, STOPS("\n\n")},
                  "a|#09|#0A|#0A|#0A", "a|||\t!");
}

Test(text_stream, stop_string_within_min_tokens_is_text)
{
    struct text_stream_config config = {.codec = byte_level, STOPS("xx"), .min_tokens = 2};
    expect_pieces(config, "x|x|y", "|x|xy|");
    expect_pieces(config, "x|x|x", "|x|!");
}

/* Streams the tokens into `out`, checking each piece. Returns how many tokens it consumed, or one
 * more than there are if no push stopped. */
static size_t stream_run(const struct text_stream_config *config, const int32_t *tokens,
                         size_t count, struct buffer *out)
{
    struct text_stream *stream = text_stream_new(config, &allocator_system);
    size_t taken = 0;
    for (bool ended = false; !ended; taken++) {
        struct buffer piece = {.allocator = &allocator_system};
        if (taken == count)
            text_stream_finish(stream, &piece);
        ended = taken == count || text_stream_push(stream, tokens[taken], &piece);
        if (utf8_valid_prefix(piece.bytes, piece.size) != piece.size)
            cr_assert_fail("piece %zu is not UTF-8", taken);
        buffer_append(out, piece.bytes, piece.size);
        buffer_free(&piece);
    }
    text_stream_free(stream);
    return taken;
}

/* Decodes the tokens with no stop strings, then cuts by brute force. */
static bool whole_cut(struct text_stream_config config, const char *const *stops,
                      const int32_t *tokens, size_t count, struct buffer *out)
{
    size_t stop_count = config.stops.count;
    config.stops = (struct stop_table){0};
    buffer_truncate(out, 0);
    stream_run(&config, tokens, count, out);
    size_t end = out->size;
    for (size_t i = 0; i < stop_count; i++) {
        const char *found = strstr(out->bytes, stops[i]);
        end = found ? MIN(end, (size_t)(found - out->bytes)) : end;
    }
    bool is_cut = end < out->size;
    buffer_truncate(out, end);
    return is_cut;
}

Test(text_stream, pieces_join_to_the_whole_text_cut_at_its_first_stop)
{
    static const char *const stops[] = {"aab", "aba", "b a", "éa", "éé", "a\uFFFDb", "bbb"};
    static const int32_t bytes[] = {'a', 'b', ' ', 0xC3, 0xA9};
    size_t stopped_count = 0;
    for (unsigned seed = 0; seed < 4000; seed++) {
        unsigned state = seed;
        const char *const *three = stops + rand_r(&state) % 5;
        struct text_stream_config config = {.codec = seed % 2 ? byte_level : sentencepiece,
                                            .stops = table_make(three, 3)};
        int32_t tokens[24];
        for (size_t i = 0; i < COUNT_OF(tokens); i++)
            tokens[i] = rand_r(&state) % 3 ? bytes[rand_r(&state) % 5] : 256 + rand_r(&state) % 12;

        struct buffer streamed = {.allocator = &allocator_system};
        struct buffer whole = {.allocator = &allocator_system};
        size_t taken = stream_run(&config, tokens, COUNT_OF(tokens), &streamed);
        bool is_cut = whole_cut(config, three, tokens, MIN(taken, COUNT_OF(tokens)), &whole);
        cr_assert_str_eq(streamed.bytes, whole.bytes, "seed %u", seed);
        cr_assert(is_cut || taken > COUNT_OF(tokens), "seed %u stopped for nothing", seed);
        stopped_count += is_cut;
        buffer_free(&streamed);
        buffer_free(&whole);
    }
    cr_expect_gt(stopped_count, 400);
}

/* Rescanning or moving what is held for each token would take hours. */
Test(text_stream, long_stop_string_costs_little_for_each_token)
{
    const size_t stop_size = 1 << 20;
    char *stop = allocator_new(&allocator_system, stop_size + 1, 1);
    memset(stop, 'a', stop_size - 1);
    stop[stop_size - 1] = 'b';
    struct text_stream *stream = text_stream_new(
        &(struct text_stream_config){.codec = byte_level, STOPS(stop)}, &allocator_system);
    struct buffer out = {.allocator = &allocator_system};
    bool stopped = false;
    for (size_t i = 0; i < 3 * stop_size; i++)
        stopped |= text_stream_push(stream, 'a', &out);
    cr_expect(!stopped && text_stream_push(stream, 'b', &out));
    cr_expect_eq(out.size, 2 * stop_size + 1);
    buffer_free(&out);
    text_stream_free(stream);
    allocator_free(&allocator_system, stop);
}

Test(text_stream, any_allocation_may_fail)
{
    struct text_stream_config config = {.codec = sentencepiece, STOPS("ab", "c")};
    for (size_t fail_at = 1, failed = true; failed; fail_at++) {
        struct test_allocator test;
        test_allocator_init(&test, fail_at);
        struct buffer out = {.allocator = &test.allocator};
        struct text_stream *stream = text_stream_new(&config, &test.allocator);
        for (int i = 0; stream && i < 100; i++)
            text_stream_push(stream, i < 99 ? 'a' : 0xC3, &out);
        if (stream)
            text_stream_finish(stream, &out);
        failed = !stream || out.failed;
        cr_assert_eq(failed, test_allocator_has_failed(&test), "allocation %zu", fail_at);
        cr_assert(failed || out.size == 100 * strlen(BROKEN));
        buffer_free(&out);
        text_stream_free(stream);
        cr_assert_eq(test.live, 0);
    }
}
