/* Writes a reply as JSON, through its API's table. The text comes in pieces of any size, and
 * written output is removed from the reply. */
#pragma once

#include "cli/api/logprobs.h"
#include "cli/api/reply.h"

/* Set `reply`, and zero the rest. A unit is the text that one call of the table plans. */
struct reply_writer {
    struct api_reply *reply;
    struct json_writer json; /* the plan of the unit that is being written */
    size_t deltas;           /* the deltas before this unit */
    bool has_begun;
    bool is_in_unit;
    bool is_last;

    /* In a delta. These stay unchanged until it is written, so its plan may point into them. */
    struct reply_choice *choice;
    struct output_buffer output; /* the choice's new output, which may have no parts */
    struct scored_tokens logprobs;
    struct scored_tokens prompt_logprobs;

    /* How the choice of the latest delta ended. It is still set in `end`. */
    struct choice_finish finish;
};

/* Appends until `text` has about `size` bytes, or the unit ends. False if there is nothing to write
 * now. A reply that is not streamed must be over, and not have failed. */
bool reply_writer_write(struct reply_writer *writer, struct buffer *text, size_t size);
/* Discards the unit that is being written, and frees the writer's memory. */
void reply_writer_clear(struct reply_writer *writer);
/* The memory of the plan. */
size_t reply_writer_bytes(const struct reply_writer *writer);

static inline bool reply_writer_has_ended(const struct reply_writer *writer)
{
    return writer->is_last && !writer->is_in_unit;
}

/* The whole of an unstreamed reply, as one JSON value. */
json_t *reply_to_json(struct api_reply *reply);

/* ---- For an API's table ---- */

/* Plans a server-sent event whose name is also the "type" of its data. The data's other members
 * come between the two calls, each after a comma. */
void reply_plan_event(struct reply_writer *writer, const char *type);
void reply_plan_event_end(struct reply_writer *writer);
/* Plans one string of the delta's parts of one kind. Text comes after the prompt, if that is
 * echoed. */
void reply_plan_joined(struct reply_writer *writer, troupe_part_kind kind);
/* True in the delta that carries an echoed prompt. */
bool reply_writer_shows_echo(const struct reply_writer *writer);
