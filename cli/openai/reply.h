/* Runs a request's prompts, and gathers their events into the reply that an OpenAI server would
 * give. A stream's chunks are the same reply, taken a little at a time. */
#pragma once

#include <time.h>

#include "cli/openai/request.h"
#include "cli/openai/transcript.h"

struct reply_choice {
    struct transcript untaken;
    size_t echoed_tokens; /* at its front */
    size_t text_offset;
    size_t call_count; /* taken so far */
    bool has_begun;    /* some of it has been taken */
};

struct reply_prompt {
    struct openai_reply *reply;
    troupe_id id; /* while it runs */
    troupe_usage usage;
    struct buffer text; /* for an echo */
    struct buffer tokens;
    struct transcript scores;
    struct reply_choice *choices;
};

/* What a reply is made for. What it points to outlives the reply. */
struct reply_setting {
    troupe_engine *engine;
    const char *model;
    void *owner;
    void (*chunk_take)(void *owner, json_t *chunk); /* for a stream */
};

struct openai_reply {
    struct reply_setting setting;
    struct reply_form form;
    troupe_id id;
    time_t created;
    troupe_usage usage;
    uint32_t submitted; /* of its prompts, like the next two */
    uint32_t started;
    uint32_t running;
    struct failure *failure; /* the first, or NULL */
    struct reply_prompt prompts[];
};

struct openai_reply *openai_reply_create(const struct reply_form *form,
                                         struct reply_setting setting);
/* Accepts NULL. No event may come for it afterwards. */
void openai_reply_destroy(struct openai_reply *reply);

/* Submits the prompts that are left, and stops at one that is refused. */
bool openai_reply_submit(struct openai_reply *reply, struct openai_request *parsed,
                         troupe_queue *queue, struct failure *failure);
/* Keeps the first cause, and cancels what runs. */
void openai_reply_fail(struct openai_reply *reply, const struct failure *cause);
/* Returns the reply that the event was for. */
struct openai_reply *openai_reply_hear(const troupe_event *event);

static inline bool openai_reply_is_over(const struct openai_reply *reply)
{
    return reply->running == 0 && (reply->failure || reply->submitted == reply->form.prompt_count);
}
