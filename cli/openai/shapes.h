/* A reply as JSON, in OpenAI's shapes with vLLM's additions. It is written one choice at a time, in
 * pieces of any size, and what has been written is taken out of the reply. */
#pragma once

#include "cli/openai/logprobs.h"
#include "cli/openai/reply.h"

struct shape_writer;

/* Plans the next unit of text, and sets is_last if that ends the reply. False if none is ready. */
typedef bool shape_plan_fn(struct shape_writer *writer);

/* It starts zeroed, but for the first two fields. */
struct shape_writer {
    struct openai_reply *reply;
    shape_plan_fn *plan;
    size_t units; /* that have been planned */
    bool is_in_unit;
    bool is_last;

    /* The unit that is being written, and what its plan points to. */
    struct json_writer json;
    struct reply_choice *choice; /* or NULL */
    struct transcript taken;
    struct scored_tokens logprobs;
    struct scored_tokens prompt_logprobs;
};

/* Once the reply is over, and has not failed. */
shape_plan_fn shape_plan_whole;
/* Server-sent events, one a unit, each with all that a choice has gained. */
shape_plan_fn shape_plan_stream;

/* For a plan: moves what a choice has gained into `taken`. */
void shape_take(struct shape_writer *writer, struct reply_choice *choice);
/* For a plan: the text that was taken, after the prompt if that is echoed. */
void shape_plan_text(struct shape_writer *writer);

/* Appends to `text` until that has about `size` bytes, or the unit ends. False if there is nothing
 * to write now. */
bool shape_write(struct shape_writer *writer, struct buffer *text, size_t size);
/* Gives up the unit that is being written. */
void shape_writer_clear(struct shape_writer *writer);

static inline bool shape_has_ended(const struct shape_writer *writer)
{
    return writer->is_last && !writer->is_in_unit;
}

/* All of shape_plan_whole at once. */
json_t *shape_whole(struct openai_reply *reply);
