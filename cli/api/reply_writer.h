/* Writes a reply as JSON, in OpenAI's format with vLLM's additions. It is written one choice at a
 * time, in pieces of any size, and written output is removed from the reply. */
#pragma once

#include "cli/api/logprobs.h"
#include "cli/api/reply.h"

struct reply_writer;

/* Plans the next unit of text, which is one choice or one event. Sets is_last if that ends the
 * reply. False if no unit is ready. */
typedef bool reply_plan_fn(struct reply_writer *writer);

/* Set `reply` and `plan`, and zero the rest. */
struct reply_writer {
    struct api_reply *reply;
    reply_plan_fn *plan;
    size_t units; /* units planned so far */
    bool is_in_unit;
    bool is_last;

    /* The unit that is being written, and what its plan points to. */
    struct json_writer json;
    struct reply_choice *choice; /* or NULL */
    struct output_buffer taken;
    struct scored_tokens logprobs;
    struct scored_tokens prompt_logprobs;
};

/* Plans a reply that is not streamed. The reply must be over, and not have failed. */
reply_plan_fn reply_plan_whole;
/* Plans server-sent events. Each carries all of one choice's new output. */
reply_plan_fn reply_plan_stream;

/* For a plan function: moves a choice's new output into `taken`. */
void reply_writer_take(struct reply_writer *writer, struct reply_choice *choice);
/* For a plan function: plans the text in `taken`, after the prompt if that is echoed. */
void reply_plan_text(struct reply_writer *writer);

/* Appends until `text` has about `size` bytes, or the unit ends. False if there is nothing to write
 * now. */
bool reply_writer_write(struct reply_writer *writer, struct buffer *text, size_t size);
/* Discards the unit that is being written. */
void reply_writer_clear(struct reply_writer *writer);

static inline bool reply_writer_has_ended(const struct reply_writer *writer)
{
    return writer->is_last && !writer->is_in_unit;
}

/* The whole of an unstreamed reply, as one JSON value. */
json_t *reply_to_json(struct api_reply *reply);
