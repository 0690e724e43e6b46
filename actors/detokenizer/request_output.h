/* One request's output on its way to the host: what is buffered, and which event comes next. Its
 * size is bounded by the request's max_tokens and choices. */
#pragma once

#include "actors/config.h"
#include "actors/detokenizer/choice_text.h"
#include "actors/protocol.h"

struct choice_output {
    struct output_buffer unsent;
    struct choice_text text; /* open from its first token to its last */
    bool has_ended;
};

/* Unused when zeroed. */
struct request_output {
    const struct actor_config *config;
    struct request *request;
    struct choice_output *choices; /* NULL unless started */
    struct output_buffer prompt_logprobs;
    troupe_usage usage;
    const struct error *error;
    const struct error *owned_error; /* from FINISH, to free with the request */
    uint32_t event_count;
    uint32_t ended_count;
    uint32_t next_choice; /* choices alternate, so a slow reader sees all of them advance */
    bool needs_started_event;
    bool needs_prompt_logprobs_event;
    bool has_finished; /* FINISH has come */
    bool has_unread;
};

/* What the scheduler has to be told about a result. */
enum output_action {
    ACTION_NONE,
    ACTION_STOP,  /* this choice has reached a stop string, or made its one tool call */
    ACTION_ABORT, /* the request has failed */
};

void request_output_start(struct request_output *output, const struct actor_config *config,
                          struct request *request);
enum output_action request_output_add(struct request_output *output, struct result_info info,
                                      const struct plan_result *result);
/* For FINISH, whether or not there was a START. */
void request_output_finish(struct request_output *output, const struct actor_config *config,
                           struct finish_payload finish);

/* The next event, or NULL if none is ready. With FINISHED, it frees the request and zeroes
 * `output`. */
troupe_event *request_output_next(struct request_output *output);
