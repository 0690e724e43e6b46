/* Detokenizes, and holds text back while it may be the start of a stop string. A stream stops at
 * the first token that completes a stop string, and is cut where the earliest one starts. */
#include "text/reply/text_stream.h"

#include <string.h>

#include "text/reply/reply_markup.h"
#include "text/tokenizer/detokenizer.h"

struct text_stream {
    const struct tokenizer *tokenizer;
    const struct reply_markup *markup; /* NULL unless its markers are kept */
    const int32_t *answer_tags;        /* NULL unless they are dropped */
    struct detokenizer detokenizer;
    struct buffer text; /* the end of the text, from a little before `released` */
    size_t released;
    struct stop_strings stops; /* saved where the tentative text starts */
    uint64_t token_count;
    uint32_t min_tokens;
    bool keep_special_tokens;
    struct arena arena; /* holds the stream too */
};

static bool context_has_text(const struct tokenizer *tokenizer,
                             const struct text_stream_config *config)
{
    for (size_t i = 0; i < config->context_count; i++) {
        const struct token *token = tokenizer_token(tokenizer, config->context[i]);
        if (token && token->size && !token->is_special)
            return true;
    }
    return false;
}

struct text_stream *text_stream_new(const struct text_stream_config *config,
                                    const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    struct text_stream *stream = arena_new(&arena, 1, sizeof *stream);
    struct stop_strings stops;
    if (!stream || !stop_strings_init(&stops, config->stops, &arena)) {
        arena_free(&arena);
        return NULL;
    }
    const struct tokenizer *tokenizer = codec_tokenizer(config->codec);
    *stream = (struct text_stream){
        .tokenizer = tokenizer,
        .markup = config->keep_markers ? codec_markup(config->codec) : NULL,
        .answer_tags = config->drop_answer_tags ? codec_markup(config->codec)->answer_tags : NULL,
        .detokenizer.strips_space =
            tokenizer_strips_first_space(tokenizer) && !context_has_text(tokenizer, config),
        .text.allocator = allocator,
        .stops = stops,
        .min_tokens = config->min_tokens,
        .keep_special_tokens = config->keep_special_tokens,
        .arena = arena,
    };
    return stream;
}

void text_stream_free(struct text_stream *stream)
{
    if (!stream)
        return;
    buffer_free(&stream->text);
    arena_free(&stream->arena);
}

static void text_release(struct text_stream *stream, size_t end, struct buffer *out)
{
    struct buffer *text = &stream->text;
    if (end == stream->released)
        return;
    buffer_append(out, text->bytes + stream->released, end - stream->released);
    stream->released = end;
    /* Compact only when that moves fewer bytes than it drops, which keeps the total time linear. */
    if (text->size - end <= end) {
        memmove(text->bytes, text->bytes + end, text->size - end);
        buffer_truncate(text, text->size - end);
        stream->released = 0;
    }
}

/* Consumes a token, or NULL for the end. A stop string counts even in tentative text, since
 * stopping there makes that text final. */
static bool stream_advance(struct text_stream *stream, const struct token *token,
                           struct buffer *out)
{
    struct detokenizer *detokenizer = &stream->detokenizer;
    size_t scanned = stream->text.size;
    size_t certain = scanned - detokenizer->tentative_size;
    bool took_back = token ? detokenizer_push(detokenizer, token, &stream->text)
                           : detokenizer_finish(detokenizer, &stream->text);
    if (stream->text.failed) {
        out->failed = true;
        return false;
    }
    if (took_back) {
        stop_strings_restore(&stream->stops);
        scanned = certain;
    }
    const struct buffer *text = &stream->text;
    size_t exempt_size = stream->token_count > stream->min_tokens ? 0 : SIZE_MAX;
    size_t distance = scanned == text->size
                          ? STOP_NOT_FOUND
                          : stop_strings_scan(&stream->stops, text->bytes + scanned,
                                              text->size - scanned, exempt_size);
    if (distance != STOP_NOT_FOUND) {
        text_release(stream, text->size - distance, out);
        return true;
    }
    if (detokenizer->tentative_size)
        return false;
    stop_strings_save(&stream->stops);
    text_release(stream, text->size - (token ? stop_strings_pending_size(&stream->stops) : 0), out);
    return false;
}

bool text_stream_push(struct text_stream *stream, int32_t token, struct buffer *out)
{
    stream->token_count++;
    const struct token *known = tokenizer_token(stream->tokenizer, token);
    bool is_kept = stream->keep_special_tokens ||
                   (stream->markup && reply_markup_marker_of(stream->markup, token) < MARKERS);
    const int32_t *tags = stream->answer_tags;
    bool is_answer_tag = tags && (token == tags[0] || token == tags[1]);
    if (!known || ((known->is_special || is_answer_tag) && !is_kept))
        return false;
    return stream_advance(stream, known, out);
}

bool text_stream_finish(struct text_stream *stream, struct buffer *out)
{
    return stream_advance(stream, NULL, out);
}

const char *text_stream_stop(const struct text_stream *stream)
{
    return stream->stops.found;
}
