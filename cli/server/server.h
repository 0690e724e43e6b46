/* The HTTP server. One thread runs its event loop and owns all of this. It starts before the engine
 * does, so that it can say that it is alive while a model loads. */
#pragma once

#include <pthread.h>

#include "cli/commands/session.h"
#include "cli/server/listener.h"
#include "cli/server/metrics.h"
#include "cli/server/workers.h"

struct server {
    const struct server_settings *settings;
    const char *name;
    time_t started;
    struct buffer keys;
    struct event_base *base;
    struct listener listener;
    struct connections connections;
    struct metrics metrics;
    struct budget budget;
    struct workers *parse_workers;
    struct workers *token_workers; /* for /tokenize and /detokenize, once their bodies are parsed */

    const struct session *session; /* NULL while loading */
    struct event *engine_event;
    LIST_HEAD(, exchange) exchanges;
    TAILQ_HEAD(, exchange) sending; /* those that have more to write, in turn */
    struct event *sending_timer;
    double engine_turn_s; /* when the loop last finished with each of the two */
    double sending_turn_s;
    struct quota queue;    /* the places of --max-queue */
    uint32_t open_windows; /* requests with prompts still to submit */
    bool is_draining;
    struct event *drain_timer;
    bool has_cancelled; /* what was left when --drain-timeout ran out */

    pthread_t thread;
    bool is_running;
    int orders[2]; /* a pipe to that thread, of sessions; NULL tells it to drain */
    struct event *order_event;
};

/* These three are for the thread that opens the engine. Stop it even if it failed to start. */
bool server_start(struct server *server, const struct settings *settings, struct failure *failure);
void server_give(struct server *server, const struct session *session);
/* Lets the answers end, and frees everything. A second call does nothing. */
void server_stop(struct server *server);
