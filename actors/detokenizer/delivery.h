/* One request's results on their way to the host: what has gathered, and which event is next.
 * It knows nothing of rings. What it holds is bounded by the request's max_tokens and choices. */
#pragma once

#include "actors/config.h"
#include "actors/detokenizer/output.h"
#include "actors/messages/step.h"
#include "text/reply/reply_parser.h"

/* One choice. */
struct answer {
    struct output unsent;
    struct text_stream *text;   /* from its first token to its last */
    struct reply_parser parser; /* likewise, if there is markup to look for */
    uint32_t token_count;
    bool has_ended;
};

/* Unused when zeroed. */
struct delivery {
    const struct actor_config *config;
    struct request *request;
    struct answer *answers; /* NULL unless started */
    struct output scores;
    troupe_usage usage;
    const struct error *error;
    uint32_t event_count;
    uint32_t ended_count;
    uint32_t next_choice; /* choices take turns, so a slow reader sees all of them advance */
    bool owes_started;
    bool owes_scores;
    bool has_finished; /* nothing more will gather */
    bool has_unread;
};

/* What the scheduler has to be told about a result. */
enum verdict {
    VERDICT_NONE,
    VERDICT_STOP,  /* this choice has reached a stop string, or made its one tool call */
    VERDICT_ABORT, /* the request has failed */
};

void delivery_start(struct delivery *delivery, const struct actor_config *config,
                    struct request *request);
enum verdict delivery_add(struct delivery *delivery, struct label label,
                          const struct plan_result *result);
/* With or without a start. `error` may be NULL. */
void delivery_finish(struct delivery *delivery, struct request *request, uint32_t cached_tokens,
                     const struct error *error);

/* The next event, or NULL if none is ready. With FINISHED it frees the request and zeroes itself.
 */
troupe_event *delivery_next(struct delivery *delivery);
