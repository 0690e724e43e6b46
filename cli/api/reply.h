/* Runs a request's prompts, and gathers their events into a reply that any API can write.
 * Always: what a prompt's choices share is stored once, and nothing is kept that is not shown. */
#pragma once

#include <sys/queue.h>
#include <time.h>

#include "cli/api/api.h"
#include "cli/api/output_buffer.h"

struct reply_choice {
    struct reply_prompt *prompt;
    STAILQ_ENTRY(reply_choice) link; /* in the reply's `due` list, while is_due */
    struct output_buffer pending;
    size_t text_offset;
    double output_s; /* when it last had output; the reply's owner sets it */
    uint32_t token_count;
    uint32_t call_count; /* tool calls written so far */
    bool has_begun;      /* some of it has been written */
    bool is_due;         /* in a stream: it has output to write */
};

struct reply_prompt {
    struct api_reply *reply;
    troupe_id id; /* 0 unless it is running */
    troupe_usage usage;
    struct buffer text; /* for an echo */
    struct buffer tokens;
    struct output_buffer scores;
    struct reply_choice *choices; /* NULL once the prompt has been retired */
    uint32_t unwritten;           /* choices that are due, or whose text is being written */
    size_t engine_bytes;
};

/* What a reply refers to. All of it must outlive the reply. */
struct reply_context {
    troupe_engine *engine;
    const char *model;
    void *owner;
    const struct api *api;
};

struct api_reply {
    struct reply_context context;
    struct reply_options options;
    struct api_state *state; /* taken from the request; or NULL */
    struct origins origins;  /* taken from the request */
    troupe_list *list;       /* set while several prompts are being submitted */
    troupe_id id;
    time_t created;
    troupe_usage usage;
    uint32_t submitted; /* this and the next three fields count prompts */
    uint32_t started;
    uint32_t running;
    uint32_t retired; /* finished, written and freed */
    STAILQ_HEAD(, reply_choice) due;
    struct failure *failure; /* the first failure, or NULL */

    size_t own_bytes;    /* the memory that it points to, not counting `prompts` */
    size_t engine_bytes; /* an estimate of the engine's memory for its running prompts */
    struct request_size request_size;
    struct reply_prompt prompts[];
};

struct api_reply *api_reply_create(struct api_request *parsed, struct reply_context context);
/* Accepts NULL. No event may come for it afterwards. */
void api_reply_destroy(struct api_reply *reply);

/* Submits the prompts that are left, and stops at one that is refused. */
bool api_reply_submit(struct api_reply *reply, struct api_request *parsed, troupe_queue *queue,
                      struct failure *failure);
bool api_reply_submit_next(struct api_reply *reply, struct api_request *parsed, troupe_queue *queue,
                           struct failure *failure);
/* Keeps the first cause, under the API's name for its field, and cancels the running prompts. Later
 * output is discarded. */
void api_reply_fail(struct api_reply *reply, const struct failure *cause);
/* Returns the reply that the event was for. */
struct api_reply *api_reply_handle(const troupe_event *event);

/* Frees what a prompt has gathered, once it has finished or the reply has failed. */
void api_reply_retire(struct reply_prompt *prompt);
/* Retires every prompt of a reply that has failed. */
void api_reply_discard(struct api_reply *reply);

static inline bool api_reply_is_over(const struct api_reply *reply)
{
    return reply->running == 0 &&
           (reply->failure || reply->submitted == reply->options.prompt_count);
}
