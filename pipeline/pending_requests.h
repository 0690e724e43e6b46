/* One stage's requests, from their submission until the stage is given their answers.
 *
 * Requests that an engine has no room for wait here. Events are read even while back-pressure holds
 * the stage, so a stalled pipeline keeps no request in flight in an engine. Only the stage's thread
 * uses this. */
#pragma once

#include <poll.h>

#include "engine/queue.h"
#include "engine/result_builder.h"
#include "pipeline/item.h"

/* A request, and later its answer. */
struct submission {
    struct item *note;
    troupe_result *result; /* set once answered; stays NULL if `error` is the answer */
    struct error error;

    struct engine_client *client; /* NULL once answered */
    struct request *copy;         /* set while the request waits for room in the engine */
    troupe_id id;                 /* set while the request is in the engine */
    struct result_builder result_builder;
    struct submission *next_waiting;
    struct submission *previous; /* `previous` and `next` link all of the stage's submissions */
    struct submission *next;
};

/* The stage's queue on one engine, and the submissions that wait for room there. */
struct engine_client {
    troupe_engine *engine; /* never dereferenced once `queue` is NULL */
    troupe_queue *queue;   /* NULL once the engine or the stage has closed */
    struct submission *waiting;
    struct submission **waiting_end;
};

struct pending_requests {
    const troupe_allocator *allocator;
    struct engine_client clients[TROUPE_MAX_STAGE_ENGINES];
    uint32_t client_count;
    uint32_t limit; /* the most requests that may be in the engines */
    uint32_t in_engines;
    bool any_order;
    size_t count; /* submissions in the list */
    struct submission *first;
    struct submission *last;
};

/* An engine that is closing rings the doorbell in `hooks`, and then waits for a call of
 * pending_requests_work or pending_requests_close. */
bool pending_requests_open(struct pending_requests *pending, const troupe_stage_options *options,
                           const troupe_allocator *allocator, struct stage_hooks hooks,
                           struct error *error);
/* Cancels and frees every submission. Safe to repeat, after a failed open, and on a zeroed
 * struct. */
void pending_requests_close(struct pending_requests *pending);

/* Fails if the stage passed a wrong argument, or if memory ran out. An invalid request or a closed
 * engine is not a failure here: that error becomes the submission's answer. */
bool pending_requests_submit(struct pending_requests *pending, troupe_engine *engine,
                             const troupe_request *request, troupe_item note, struct error *error);
/* Reads events, and submits the waiting requests that now have room. Returns the time of the next
 * call, should no event come first. */
uint64_t pending_requests_work(struct pending_requests *pending, uint64_t now_ns);
/* Removes and returns the next answered submission, or NULL. The caller frees it. */
struct submission *pending_requests_take(struct pending_requests *pending);
void submission_free(const struct pending_requests *pending, struct submission *submission);

/* Lists the descriptors on which events may come, and returns their count. */
size_t pending_requests_pollfds(const struct pending_requests *pending, struct pollfd *descriptors);
