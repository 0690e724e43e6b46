/* Text to tokens: cut out the raw added tokens, normalize what lies between, cut out the normalized
 * ones, split the rest into words, and give each word to BPE. */
#include "runtime/integer.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/splitter.h"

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

bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const char *text, size_t size,
                             size_t max, struct buffer *tokens, struct error *error)
{
    const struct post_processor *around = &tokenizer->post_processor;
    buffer_append(tokens, around->before.bytes, around->before.size);
    return text_encode(tokenizer, (struct piece){.bytes = text, .size = size}, max, tokens,
                       error) &&
           (buffer_append(tokens, around->after.bytes, around->after.size) ||
            error_no_memory(error));
}

bool tokenizer_encode_chat(const struct tokenizer *tokenizer, const struct marked_text *chat,
                           size_t max, struct buffer *tokens, struct error *error)
{
    struct piece text = {
        .bytes = chat->text.bytes,
        .size = chat->text.size,
        .from_caller = chat->from_caller.bytes,
    };
    return text_encode(tokenizer, text, max, tokens, error);
}
