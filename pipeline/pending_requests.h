/* A desk: one stage's requests, from their submission until the stage is given their answers.
 * It keeps what an engine has no room for, and reads events even while its stage is held back, so a
 * stalled pipeline holds none of an engine's tickets. Only the stage's thread uses it. */
#pragma once

#include <poll.h>

#include "engine/engine.h"
#include "engine/result_builder.h"
#include "pipeline/item.h"

/* A request, and then its answer. */
struct ask {
    struct item *note;
    troupe_result *result; /* once answered; NULL if `error` is the answer */
    struct error error;

    struct port *port;    /* NULL once answered */
    struct request *copy; /* while it waits for room */
    troupe_id id;         /* while it is in the engine */
    struct result_builder result_builder;
    struct ask *next_waiting;
    struct ask *earlier; /* these two link the desk's list */
    struct ask *later;
};

/* The way to one engine. */
struct port {
    troupe_engine *engine; /* only compared, once the queue has gone */
    troupe_queue *queue;   /* NULL once the engine, or the desk, has closed */
    struct ask *waiting;
    struct ask **waiting_end;
};

struct pending_requests {
    const troupe_allocator *allocator;
    struct port ports[TROUPE_MAX_STAGE_ENGINES];
    uint32_t port_count;
    uint32_t limit; /* of requests in the engines */
    uint32_t in_engines;
    bool any_order;
    size_t count; /* of asks */
    struct ask *first;
    struct ask *last;
};

/* An engine that is closing rings the borrower, and waits for desk_work or desk_close. */
bool pending_requests_open(struct pending_requests *pending_requests,
                           const troupe_stage_options *options, const troupe_allocator *allocator,
                           struct stage_hooks stage_hooks, struct error *error);
/* Cancels and frees every ask. It may be repeated, and follow a failed open or none. */
void pending_requests_close(struct pending_requests *pending_requests);

/* Fails for a mistake of the stage's, or for lack of memory. What is wrong with the request or the
 * engine is its answer. */
bool pending_requests_submit(struct pending_requests *pending_requests, troupe_engine *engine,
                             const troupe_request *request, troupe_item note, struct error *error);
/* Reads events, and submits what now has room. Returns when to call it again, if no event comes. */
uint64_t pending_requests_work(struct pending_requests *pending_requests, uint64_t now_ns);
/* The next answer that is due, for ask_free; or NULL. */
struct ask *pending_requests_take(struct pending_requests *pending_requests);
void ask_free(const struct pending_requests *pending_requests, struct ask *ask);

/* Lists the descriptors on which events may come, and returns their count. */
size_t pending_requests_interests(const struct pending_requests *pending_requests,
                                  struct pollfd *descriptors);
