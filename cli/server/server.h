/* The HTTP server. One thread runs its event loop and owns all of this state. The server starts
 * before the engine does, so that it can answer health probes while a model loads. */
#pragma once

#include <pthread.h>

#include "cli/commands/session.h"
#include "cli/http/listener.h"
#include "cli/server/metrics/metrics.h"
#include "cli/server/workers.h"

struct server {
    const struct server_settings *settings;
    struct text_list names; /* of the model; there is at least one */
    const char *name;       /* the first, which replies and metrics give */
    time_t started;
    struct buffer keys;
    struct event_base *base;
    struct listener listener;
    struct connections connections;
    struct metrics metrics;
    struct budget budget;
    struct response_store *response_store; /* workers may use it too */
    struct workers *parse_workers;
    struct workers *token_workers; /* for /tokenize and /detokenize, once their bodies are parsed */

    const struct session *session; /* NULL while loading */
    struct event *engine_event;
    LIST_HEAD(, generation) generations;
    TAILQ_HEAD(, generation) sending; /* generations that have more to write, served in turn */
    struct event *sending_timer;
    double engine_turn_s; /* when the loop last finished a turn of each kind */
    double sending_turn_s;
    struct quota queue;         /* the slots of --max-queue */
    uint32_t active_submitters; /* requests with prompts still to submit */
    bool is_draining;
    struct event *drain_timer;
    bool has_cancelled; /* --drain-timeout ran out, and the remaining requests were cancelled */

    pthread_t thread;
    bool is_running;
    int control_pipe[2]; /* carries a session pointer to the loop's thread; NULL means drain */
    struct event *control_event;
};

/* The thread that opens the engine makes these three calls. Call server_stop even if server_start
 * failed. */
bool server_start(struct server *server, const struct settings *settings, struct failure *failure);
void server_set_session(struct server *server, const struct session *session);
/* Lets the responses end, and frees everything. A second call does nothing. */
void server_stop(struct server *server);
