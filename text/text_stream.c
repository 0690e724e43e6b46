/* Detokenizes, and holds text back while it may be the start of a stop string. Each stop string is
 * matched by Knuth-Morris-Pratt, so a byte costs the same however much is held.
 * A stream stops at the first token that completes any, and is cut where the earliest starts. */
#include "text/text_stream.h"

#include <string.h>

#include "runtime/arena.h"
#include "runtime/integer.h"
#include "text/dialect.h"
#include "text/tokenizer/detokenizer.h"

struct stop {
    const char *text;
    size_t size;
    size_t *borders;        /* [n]: the longest proper prefix of the first n bytes that ends them */
    size_t matched;         /* how much of it the text ends with */
    size_t matched_certain; /* the same, without the tentative text */
};

struct text_stream {
    const struct tokenizer *tokenizer;
    const struct dialect *dialect; /* if its markers are kept */
    struct detokenizer detokenizer;
    struct buffer text; /* its tail, from a little before `released` */
    size_t released;
    struct stop *stops;
    size_t stop_count;
    uint64_t token_count;
    uint32_t min_tokens;
    bool keep_special_tokens;
    struct arena arena; /* holds the stream too */
};

static size_t stop_advance(const struct stop *stop, size_t matched, char byte)
{
    while (matched && stop->text[matched] != byte)
        matched = stop->borders[matched];
    return matched + (stop->text[matched] == byte);
}

static bool stop_init(struct stop *stop, const char *text, struct arena *arena)
{
    stop->text = text;
    stop->size = strlen(text);
    stop->borders = arena_new(arena, stop->size + 1, sizeof *stop->borders);
    for (size_t n = 2; stop->borders && n <= stop->size; n++)
        stop->borders[n] = stop_advance(stop, stop->borders[n - 1], text[n - 1]);
    return stop->borders != NULL;
}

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
    struct stop *stops = arena_new(&arena, config->stop_count, sizeof *stops);
    bool is_ready = stream && stops;
    for (size_t i = 0; is_ready && i < config->stop_count; i++)
        is_ready = stop_init(&stops[i], config->stop[i], &arena);
    if (!is_ready) {
        arena_free(&arena);
        return NULL;
    }
    const struct tokenizer *tokenizer = codec_tokenizer(config->codec);
    *stream = (struct text_stream){
        .tokenizer = tokenizer,
        .dialect = config->keep_markers ? codec_dialect(config->codec) : NULL,
        .detokenizer.strips_space =
            tokenizer_strips_first_space(tokenizer) && !context_has_text(tokenizer, config),
        .text.allocator = allocator,
        .stops = stops,
        .stop_count = config->stop_count,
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

/* Where the earliest stop string that ends after `from` starts, or SIZE_MAX. */
static size_t stops_scan(struct text_stream *stream, size_t from)
{
    size_t earliest = SIZE_MAX;
    for (struct stop *stop = stream->stops; stop < stream->stops + stream->stop_count; stop++) {
        for (size_t at = from; at < stream->text.size; at++) {
            stop->matched = stop_advance(stop, stop->matched, stream->text.bytes[at]);
            if (stop->matched == stop->size) {
                earliest = MIN(earliest, at + 1 - stop->size);
                stop->matched = stop->borders[stop->size];
            }
        }
    }
    return stream->token_count > stream->min_tokens ? earliest : SIZE_MAX;
}

static void text_release(struct text_stream *stream, size_t end, struct buffer *out)
{
    struct buffer *text = &stream->text;
    if (end == stream->released)
        return;
    buffer_append(out, text->bytes + stream->released, end - stream->released);
    stream->released = end;
    /* Moving no more than is dropped keeps this linear, however much is held. */
    if (text->size - end <= end) {
        memmove(text->bytes, text->bytes + end, text->size - end);
        buffer_truncate(text, text->size - end);
        stream->released = 0;
    }
}

/* Takes a token, or NULL for the end. A stop string counts even in tentative text, since stopping
 * there is what makes that text final. */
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
    for (size_t i = 0; took_back && i < stream->stop_count; i++)
        stream->stops[i].matched = stream->stops[i].matched_certain;

    size_t stop_start = stops_scan(stream, took_back ? certain : scanned);
    if (stop_start != SIZE_MAX) {
        text_release(stream, stop_start, out);
        return true;
    }
    if (detokenizer->tentative_size)
        return false;
    size_t held = 0;
    for (size_t i = 0; token && i < stream->stop_count; i++) {
        stream->stops[i].matched_certain = stream->stops[i].matched;
        held = MAX(held, stream->stops[i].matched);
    }
    text_release(stream, stream->text.size - held, out);
    return false;
}

bool text_stream_push(struct text_stream *stream, int32_t token, struct buffer *out)
{
    stream->token_count++;
    const struct token *known = tokenizer_token(stream->tokenizer, token);
    bool is_kept = stream->keep_special_tokens ||
                   (stream->dialect && dialect_marker_of(stream->dialect, token) < MARKERS);
    if (!known || (known->is_special && !is_kept))
        return false;
    return stream_advance(stream, known, out);
}

bool text_stream_finish(struct text_stream *stream, struct buffer *out)
{
    return stream_advance(stream, NULL, out);
}
