/* Checks which texts a request's masks allow, token by token. JSON has ' for ". Each file that
 * includes this has its own codec and cache. */
#pragma once

#include "runtime/integer.h"
#include "tests/text/markups.h"
#include "text/grammar/automaton.h"
#include "text/grammar/mask_cache.h"

enum {
    MASK_WORDS = 16,
};

static struct test_codec test_codec;
static struct mask_cache cache;
static int32_t end_token;

static inline void finish(void)
{
    mask_cache_free(&cache);
    test_codec_close(&test_codec);
}

/* For the codec that is open. */
static inline void cache_begin(void)
{
    const struct tokenizer *tokenizer = codec_tokenizer(test_codec.codec);
    cache = (struct mask_cache){
        .arena.allocator = &allocator_system,
        .trie = {tokenizer, codec_markup(test_codec.codec),
                 .token_count = codec_token_count(test_codec.codec)},
        .max_bytes = 1 << 24,
    };
    end_token = tokenizer_find(tokenizer, "</s>", strlen("</s>"));
}

static inline void begin(const char *template, bool has_markers)
{
    finish();
    test_codec_open(&test_codec, template, has_markers);
    cache_begin();
}

static inline bool mask_has(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

static inline uint32_t token_feed(struct automaton *automaton, uint32_t state, int32_t token)
{
    struct error error;
    size_t size;
    const uint8_t *bytes = trie_spelling(&cache.trie, token, &size);
    for (size_t i = 0; i < size; i++) {
        if (!automaton_move(automaton, &state, bytes[i], &error))
            cr_assert_fail("%s", error.message);
    }
    return state;
}

/* A walk of the trie must give what trying each token in turn gives. */
static inline void mask_check(const struct mask_query *query)
{
    struct error error;
    struct automaton automaton;
    uint32_t state;
    automaton_init(&automaton, query->grammar, TRIE_MAX_DEPTH, &allocator_system);
    automaton.is_relaxed = query->cursor_ref.is_relaxed;
    if (!automaton_start(&automaton, &state, &error))
        cr_assert_fail("%s", error.message);
    for (uint32_t i = 0; i < query->output_count; i++)
        state = token_feed(&automaton, state, query->output[i]);
    for (int32_t token = 0; token < (int32_t)cache.trie.token_count; token++) {
        bool is_open = token_feed(&automaton, state, token) != STATE_DEAD;
        if (token != end_token && mask_has(query->mask, token) != is_open)
            cr_assert_fail("token %d, after %u others", token, query->output_count);
    }
    automaton_free(&automaton);
}

/* With no limit on work, a query is unfinished only when it relaxes the grammar. */
static inline void mask_fill(struct mask_query *query)
{
    struct error error;
    enum mask_outcome outcome = mask_cache_fill(&cache, query, UINT64_MAX, &error);
    if (outcome == MASK_UNFINISHED)
        outcome = mask_cache_fill(&cache, query, UINT64_MAX, &error);
    if (outcome != MASK_MADE)
        cr_assert_fail("after %u tokens: %s", query->output_count, error.message);
}

static inline bool is_allowed(const char *quoted)
{
    struct sample_text text = sample_quoted(quoted);
    struct buffer tokens = {.allocator = &allocator_system};
    struct error error;
    troupe_request request = {.prompt = text.text, .prompt_size = strlen(text.text)};
    cr_assert(!*quoted ||
              codec_encode(test_codec.codec, &request, SIZE_MAX, &tokens, NULL, &error));
    buffer_append(&tokens, &end_token, sizeof end_token);
    struct mask_query query = {test_codec.grammar, (const int32_t *)tokens.bytes,
                               .end_tokens = &end_token, .end_token_count = 1,
                               .mask = (uint32_t[MASK_WORDS]){0}};
    bool is_open = true;
    for (; is_open && query.output_count < tokens.size / sizeof(int32_t); query.output_count++) {
        mask_fill(&query);
        mask_check(&query);
        is_open = mask_has(query.mask, query.output[query.output_count]);
    }
    buffer_free(&tokens);
    return is_open;
}

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline void expect(troupe_request request, const char *const *good, const char *const *bad)
{
    const char *name = request.json_schema ? request.json_schema : "the request";
    cr_assert(test_codec_prepare(&test_codec, request), "%s: %s", name, test_codec.error.message);
    for (; *good; good++)
        cr_expect(is_allowed(*good), "%s forbids %s", name, *good);
    for (; *bad; bad++)
        cr_expect_not(is_allowed(*bad), "%s allows %s", name, *bad);
}
