/* Text to tokens: cut out the raw added tokens, normalize what lies between, cut out the normalized
 * ones, split the rest into words, and give each word to BPE. */
#include "runtime/integer.h"
#include "text/tokenizer/parts.h"

struct encoder {
    const struct tokenizer *tokenizer;
    struct steps_scratch normalized;
    struct steps_scratch words;
    struct regex_search search;
    struct bpe_run run;
    size_t most_tokens;
    struct error *error;
};

/* Keeps the work in proportion to the limit, however long the text is. */
static bool room_check(const struct encoder *encoder, struct piece next)
{
    size_t longest_bytes = MAX(encoder->tokenizer->bpe.vocabulary.longest_bytes, 1);
    size_t least = encoder->run.tokens->size / sizeof(int32_t) + next.size / longest_bytes;
    return least <= encoder->most_tokens ||
           error_set(encoder->error, TROUPE_TOO_LONG, "the text has over %zu tokens",
                     encoder->most_tokens);
}

/* Runs the pre-tokenizer from one of its steps on, so it recurses at most STEPS_MAX deep. */
static bool words_encode(struct encoder *encoder, struct piece text, size_t step_index)
{
    const struct steps *steps = &encoder->tokenizer->pre_tokenizer;
    if (text.size == 0)
        return true;
    if (step_index == steps->count)
        return room_check(encoder, text) && bpe_encode(&encoder->run, text, encoder->error);
    const struct step *step = &steps->list[step_index];
    if (step->kind != STEP_SPLIT)
        return step_rewrite(step, &text, &encoder->words.outputs[step_index], encoder->error) &&
               words_encode(encoder, text, step_index + 1);

    size_t match[2];
    for (size_t at = 0; at < text.size; at = match[1]) {
        if (!regex_find(&step->regex, &encoder->search, text, at, match, encoder->error) ||
            !words_encode(encoder, piece_slice(text, at, match[0]), step_index + 1) ||
            !words_encode(encoder, piece_slice(text, match[0], match[1]), step_index + 1))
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
    return steps_normalize(&tokenizer->normalizer, &text, &encoder->normalized, encoder->error) &&
           added_cut(encoder, text, &tokenizer->added.normalized, normalized_encode);
}

static bool text_encode(const struct tokenizer *tokenizer, struct piece text, size_t most,
                        struct buffer *tokens, struct error *error)
{
    const troupe_allocator *allocator = tokens->allocator;
    struct encoder encoder = {
        .tokenizer = tokenizer,
        .search.allocator = allocator,
        .run.bpe = &tokenizer->bpe,
        .run.bars_control = text.from_caller != NULL,
        .run.tokens = tokens,
        .run.characters.allocator = allocator,
        .run.symbols.allocator = allocator,
        .run.queue.allocator = allocator,
        .most_tokens = most,
        .error = error,
    };
    steps_scratch_init(&encoder.normalized, allocator);
    steps_scratch_init(&encoder.words, allocator);
    text.is_first = true;
    bool encoded = text.size == 0 || added_cut(&encoder, text, &tokenizer->added.raw, raw_encode);
    steps_scratch_free(&encoder.normalized);
    steps_scratch_free(&encoder.words);
    regex_search_free(&encoder.search);
    buffer_free(&encoder.run.characters);
    buffer_free(&encoder.run.symbols);
    buffer_free(&encoder.run.queue);
    return encoded && (!tokens->failed || error_no_memory(error));
}

bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const char *text, size_t size,
                             size_t most, struct buffer *tokens, struct error *error)
{
    const struct post_processor *around = &tokenizer->post_processor;
    buffer_append(tokens, around->before.bytes, around->before.size);
    return text_encode(tokenizer, (struct piece){.bytes = text, .size = size}, most, tokens,
                       error) &&
           (buffer_append(tokens, around->after.bytes, around->after.size) ||
            error_no_memory(error));
}

bool tokenizer_encode_chat(const struct tokenizer *tokenizer, const struct marked_text *chat,
                           size_t most, struct buffer *tokens, struct error *error)
{
    struct piece text = {
        .bytes = chat->text.bytes,
        .size = chat->text.size,
        .from_caller = chat->from_caller.bytes,
    };
    return text_encode(tokenizer, text, most, tokens, error);
}
