/* What a mask costs for each token of a reply, the first time and once its schema is warm. Then the
 * same for a long string with a maximum length, and for one with nested repeats.
 *
 *   masks MODEL */
#include <stdio.h>
#include <string.h>

#include "bench/samples.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "text/grammar/mask_cache.h"
#include "text/reply/reply_grammar.h"

enum {
    MOST_TOKENS = 1024,
};

static const char records_schema[] =
    "{\"type\": \"array\", \"items\": {\"$ref\": \"#/$defs/p\"}, \"$defs\": {\"p\": "
    "{\"required\": [\"name\", \"age\"], \"properties\": {"
    "\"name\": {\"type\": \"string\", \"maxLength\": 40},"
    "\"age\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 150},"
    "\"born\": {\"format\": \"date\"}, \"简介\": {\"type\": \"string\"},"
    "\"children\": {\"$ref\": \"#\"}}}}}";

static const char records_reply[] =
    "[\n  {\"name\": \"Ada Lovelace\", \"age\": 36, \"born\": \"1815-12-10\", \"简介\": "
    "\"她写下了第一"
    "个程序。 She saw that an engine might act upon other things besides number.\",\n"
    "   \"children\": [{\"name\": \"Byron\", \"age\": 26}, {\"name\": \"Anne\", \"age\": 80, "
    "\"children\": [{\"name\": \"Judith\", \"age\": 84, \"born\": \"1873-02-06\"}]}]}\n]";

#define SENTENCE "She saw that an engine might act upon other things besides number. "
#define PARAGRAPH "\"" SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE "\""

static const struct sample {
    const char *name;
    const char *schema;
    const char *reply;
} samples[] = {
    {"records", records_schema, records_reply},
    {"a long string", "{\"maxLength\": 65535}", PARAGRAPH},
    {"nested repeats", "{\"pattern\": \"^(.{1,80}\\\\s?){1,40}$\"}", PARAGRAPH},
};

static bool reply_follow(const char *name, struct mask_cache *cache, struct mask_query query,
                         uint32_t count, struct error *error)
{
    uint64_t samples_ns[MOST_TOKENS];
    uint64_t total_ns = 0;
    for (; query.output_count < count; query.output_count++) {
        uint64_t start_ns = clock_now_ns();
        if (mask_cache_fill(cache, &query, UINT64_MAX, error) != MASK_MADE)
            return false;
        total_ns += samples_ns[query.output_count] = clock_now_ns() - start_ns;
    }
    printf("%s: mean %.1f us a token, median %.1f, most %.1f\n", name,
           (double)total_ns / count / 1000, samples_percentile_us(samples_ns, count, 50),
           samples_percentile_us(samples_ns, count, 100));
    return true;
}

static bool masks_time(const struct codec *codec, const struct sample *sample, struct error *error)
{
    struct mask_cache cache = {
        .arena.allocator = &allocator_system,
        .trie = {codec_tokenizer(codec), codec_markup(codec),
                 .token_count = codec_token_count(codec)},
        .max_bytes = SIZE_MAX,
    };
    struct arena arena = {.allocator = &allocator_system};
    struct buffer tokens = {.allocator = &allocator_system};
    struct reply_style style;
    troupe_request request = {.prompt = sample->reply,
                              .prompt_size = strlen(sample->reply),
                              .json_schema = sample->schema};
    bool is_timed = codec_encode(codec, &request, MOST_TOKENS, &tokens, NULL, error) &&
                    reply_style_make(&style, codec, &request, &tokens, &arena, error);
    const struct grammar *grammar =
        is_timed ? reply_grammar_make(&style, &request, GRAMMAR_MAX_EDGES, &arena, error) : NULL;
    is_timed = grammar;
    if (is_timed) {
        uint32_t count = (uint32_t)MIN(tokens.size / sizeof(int32_t), MOST_TOKENS);
        struct mask_query query = {
            grammar, (const int32_t *)tokens.bytes,
            .mask = arena_new(&arena, divide_up(cache.trie.token_count, 32), sizeof(uint32_t))};
        printf("%s: %u tokens, from a vocabulary of %u\n", sample->name, count,
               cache.trie.token_count);
        is_timed = reply_follow("cold", &cache, query, count, error) &&
                   reply_follow("warm", &cache, query, count, error);
    }
    mask_cache_free(&cache);
    buffer_free(&tokens);
    arena_free(&arena);
    return is_timed;
}

int main(int count, char **arguments)
{
    if (count != 2) {
        fprintf(stderr, "usage: %s MODEL, whose tokenizer adds no BOS\n", arguments[0]);
        return 2;
    }
    struct error error;
    struct codec *codec =
        codec_load(&(troupe_options){.model = arguments[1]}, &allocator_system, &error);
    bool is_timed = codec;
    for (size_t i = 0; is_timed && i < COUNT_OF(samples); i++)
        is_timed = masks_time(codec, &samples[i], &error);
    if (!is_timed)
        fprintf(stderr, "%s\n", error.message);
    codec_free(codec);
    return !is_timed;
}
