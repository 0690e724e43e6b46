/* Turns one choice's tokens into the parts of its reply, and finds where the text ends it. */
#pragma once

#include "actors/detokenizer/output_buffer.h"
#include "actors/messages/request.h"
#include "text/reply/reply_parser.h"
#include "text/reply/text_stream.h"

/* Closed when zeroed. */
struct choice_text {
    struct text_stream *stream;
    struct reply_parser parser; /* zeroed unless the output has markup to parse */
    struct buffer new_text;     /* the last token's text, if there is no parser */
    struct reply_parts new_parts;
    uint32_t token_count;
    uint32_t min_tokens;
};

enum text_end {
    TEXT_GOES_ON,
    TEXT_ENDED_BY_MODEL,
    TEXT_CUT_SHORT, /* by a limit, or because the request has ended */
};

/* What a token did to the text. */
struct text_result {
    bool has_stopped;        /* at a stop string, or after the only permitted call */
    const char *stop_string; /* or NULL; it belongs to the request */
    bool is_reasoning;
};

/* False if memory ran out. Close it even then. */
bool choice_text_open(struct choice_text *text, const struct request *request, uint32_t choice,
                      const struct codec *codec, const troupe_allocator *allocator);
void choice_text_close(struct choice_text *text);

/* Adds the parts that are now certain to `output`, which fails if memory runs out. `token` is NULL
 * if there is none to spell. Once the text has ended, none of it is held back. */
struct text_result choice_text_advance(struct choice_text *text, const int32_t *token,
                                       enum text_end end, struct output_buffer *output);
