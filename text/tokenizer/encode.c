/* Text to tokens: cut out the raw added tokens, normalize what lies between, cut out the normalized
 * ones, split the rest into words, and give each word to BPE. */
#include "runtime/integer.h"
#include "runtime/utf8.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/splitter.h"

enum {
    /* Cutting a text changes the tokens just after the cut, so this many of them are not used. */
    TAIL_MARGIN_TOKENS = 1024,
    USUAL_TOKEN_BYTES = 4,
};

struct encoder {
    const struct tokenizer *tokenizer;
    struct transforms_scratch normalized;
    struct transforms_scratch words;
    struct regex_search search;
    struct bpe_run run;
    size_t max_tokens;
    struct error *error;
};

/* Fails early for a text that must pass the limit, so the work is proportional to the limit and not
 * to the text. */
static bool room_check(const struct encoder *encoder, struct piece next)
{
    size_t longest_bytes = MAX(encoder->tokenizer->bpe.vocabulary.longest_bytes, 1);
    size_t min = encoder->run.tokens->size / sizeof(int32_t) + next.size / longest_bytes;
    return min <= encoder->max_tokens ||
           error_set(encoder->error, TROUPE_TOO_LONG, "the text has over %zu tokens",
                     encoder->max_tokens);
}

/* Runs the pre-tokenizer from the transform at the given index on. It recurses at most
 * TRANSFORMS_MAX deep. */
static bool words_encode(struct encoder *encoder, struct piece text, size_t transform_index)
{
    const struct transforms *transforms = &encoder->tokenizer->pre_tokenizer;
    if (text.size == 0)
        return true;
    if (transform_index == transforms->count)
        return room_check(encoder, text) && bpe_encode(&encoder->run, text, encoder->error);
    const struct transform *transform = &transforms->list[transform_index];
    if (transform->kind != TRANSFORM_SPLIT)
        return transform_rewrite(transform, &text, &encoder->words.outputs[transform_index],
                                 encoder->error) &&
               words_encode(encoder, text, transform_index + 1);

    struct splitter splitter = {.split = transform, .search = &encoder->search, .text = text};
    for (struct piece word; splitter.at < text.size;) {
        if (!splitter_next(&splitter, &word, encoder->error) ||
            !words_encode(encoder, word, transform_index + 1))
            return false;
    }
    return true;
}

typedef bool piece_encode_fn(struct encoder *encoder, struct piece text);

static bool added_cut(struct encoder *encoder, struct piece text, const struct added_trie *trie,
                      piece_encode_fn *between_encode)
{
    struct added_search search = {
        .trie = trie,
        .vocabulary = &encoder->tokenizer->bpe.vocabulary,
        .text = text,
    };
    for (;;) {
        struct piece before;
        int32_t id = added_search_next(&search, &before);
        if (!room_check(encoder, before) || !between_encode(encoder, before))
            return false;
        if (id < 0)
            return true;
        buffer_append(encoder->run.tokens, &id, sizeof id);
    }
}

static bool normalized_encode(struct encoder *encoder, struct piece text)
{
    text.from_caller = NULL;
    return words_encode(encoder, text, 0);
}

static bool raw_encode(struct encoder *encoder, struct piece text)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    return transforms_normalize(&tokenizer->normalizer, &text, &encoder->normalized,
                                encoder->error) &&
           added_cut(encoder, text, &tokenizer->added.normalized, normalized_encode);
}

static bool text_encode(const struct tokenizer *tokenizer, struct piece text, size_t max,
                        struct buffer *tokens, struct error *error)
{
    const troupe_allocator *allocator = tokens->allocator;
    struct encoder encoder = {
        .tokenizer = tokenizer,
        .search.allocator = allocator,
        .run.bpe = &tokenizer->bpe,
        .run.forbids_control = text.from_caller != NULL,
        .run.tokens = tokens,
        .run.characters.allocator = allocator,
        .run.symbols.allocator = allocator,
        .run.queue.allocator = allocator,
        .max_tokens = max,
        .error = error,
    };
    transforms_scratch_init(&encoder.normalized, allocator);
    transforms_scratch_init(&encoder.words, allocator);
    text.is_first = true;
    bool encoded = text.size == 0 || added_cut(&encoder, text, &tokenizer->added.raw, raw_encode);
    transforms_scratch_free(&encoder.normalized);
    transforms_scratch_free(&encoder.words);
    regex_search_free(&encoder.search);
    buffer_free(&encoder.run.characters);
    buffer_free(&encoder.run.symbols);
    buffer_free(&encoder.run.queue);
    return encoded && (!tokens->failed || error_no_memory(error));
}

static struct piece piece_from(const struct marked_text *text, size_t start)
{
    const char *marks = text->from_caller.bytes;
    return (struct piece){
        .bytes = text->text.bytes ? text->text.bytes + start : NULL,
        .size = text->text.size - start,
        .from_caller = marks ? marks + start : NULL,
    };
}

bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const struct marked_text *text,
                             size_t max, struct buffer *tokens, struct error *error)
{
    const struct post_processor *around = &tokenizer->post_processor;
    buffer_append(tokens, around->before.bytes, around->before.size);
    return text_encode(tokenizer, piece_from(text, 0), max, tokens, error) &&
           (buffer_append(tokens, around->after.bytes, around->after.size) ||
            error_no_memory(error));
}

bool tokenizer_encode_chat(const struct tokenizer *tokenizer, const struct marked_text *chat,
                           size_t max, struct buffer *tokens, struct error *error)
{
    return text_encode(tokenizer, piece_from(chat, 0), max, tokens, error);
}

/* Encodes ever more of the text's end, until that gives at least `count` tokens or is all of it. */
static bool end_encode(const struct tokenizer *tokenizer, const struct marked_text *text,
                       size_t count, struct buffer *tokens, struct error *error)
{
    for (size_t size = count * USUAL_TOKEN_BYTES;; size *= 2) {
        size_t start = text->text.size - MIN(size, text->text.size);
        while (start > 0 && (text->text.bytes[start] & 0xC0) == 0x80)
            start--;
        buffer_truncate(tokens, 0);
        if (!text_encode(tokenizer, piece_from(text, start), SIZE_MAX, tokens, error))
            return false;
        if (start == 0 || tokens->size >= count * sizeof(int32_t))
            return true;
    }
}

bool tokenizer_encode_tail(const struct tokenizer *tokenizer, const struct marked_text *text,
                           bool adds_tokens, size_t count, struct buffer *tokens,
                           struct error *error)
{
    struct post_processor around = tokenizer->post_processor;
    size_t size = count * sizeof(int32_t);
    if (!adds_tokens || around.before.size + around.after.size >= size)
        around = (struct post_processor){0};
    struct buffer end = {.allocator = tokens->allocator};
    bool is_encoded = end_encode(tokenizer, text, count + TAIL_MARGIN_TOKENS, &end, error);
    size = MIN(end.size, size - around.before.size - around.after.size);
    if (is_encoded) {
        buffer_append(tokens, around.before.bytes, around.before.size);
        buffer_append(tokens, size ? end.bytes + end.size - size : NULL, size);
        buffer_append(tokens, around.after.bytes, around.after.size);
    }
    buffer_free(&end);
    return is_encoded && (!tokens->failed || error_no_memory(error));
}
