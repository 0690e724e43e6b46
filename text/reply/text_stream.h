/* Turns one sequence's tokens into text as they come.
 * Always: the pieces are valid UTF-8, join to what decoding all the tokens at once would give, and
 * include a stop string, or what may yet become one, only if the stops are kept. */
#pragma once

#include "text/codec.h"
#include "text/reply/stop_strings.h"

/* Everything that it points to must outlive the stream. */
struct text_stream_config {
    const struct codec *codec;
    /* The tokens before the text. If any is an ordinary token, the text keeps its leading space.
     * Otherwise the text is the start of a document. */
    const int32_t *context;
    size_t context_count;
    struct stop_table stops; /* valid UTF-8 */
    uint32_t min_tokens; /* a stop string that is complete within this many tokens is plain text */
    bool keep_special_tokens;
    bool keep_markers;     /* keep the reasoning and call markers, even if they are special */
    bool drop_answer_tags; /* treat the markup's answer tags as special tokens */
};

struct text_stream;

/* NULL if memory ran out. */
struct text_stream *text_stream_new(const struct text_stream_config *config,
                                    const troupe_allocator *allocator);
/* Accepts NULL. */
void text_stream_free(struct text_stream *stream);

/* Both append the text that is now certain to `out`, and set out->failed if memory ran out. They
 * return true if the text ended at a stop string, and neither may be called after that. An id that
 * the tokenizer lacks adds nothing. */
bool text_stream_push(struct text_stream *stream, int32_t token, struct buffer *out);
/* Call it when no more tokens will come. It appends the text that was held back. */
bool text_stream_finish(struct text_stream *stream, struct buffer *out);
/* The stop string that the text ended at, or NULL. */
const char *text_stream_stop(const struct text_stream *stream);
