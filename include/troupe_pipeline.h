/* Pipelines: a service's own actors, on the runtime that Troupe's run on.
 *
 * A stage is your state and a few functions, which one thread calls one at a time. Stages pass
 * items to later stages through bounded rings, and submit requests to engines. A stage whose items
 * have no room is not called until they do, and so a slow stage or reader slows the senders.
 *
 * The conventions of troupe.h hold, and a pipeline belongs to its process as an engine does. Troupe
 * copies every byte that you send, and owns the copy: however a pipeline ends, nothing in it is
 * yours to free. */
#ifndef TROUPE_PIPELINE_H
#define TROUPE_PIPELINE_H

#include "troupe.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TROUPE_MAX_STAGES 64
#define TROUPE_MAX_STAGE_ENGINES 8
#define TROUPE_MAX_STAGE_NAME_BYTES 31

typedef struct troupe_pipeline troupe_pipeline;
typedef struct troupe_stage troupe_stage;

typedef struct troupe_item {
    const void *data; /* aligned as the allocator aligns, and with a NUL after it */
    size_t data_size;
    uint64_t tag;     /* the sender's, to say whose or which this is */
    const char *from; /* the stage that sent it, or "input" */
} troupe_item;

/* ---- Defining a stage ----------------------------------------------------------------------- */

/* A stage's functions run on its own thread, which blocks signals but for faults. What they are
 * given lasts until they return. They may take their time, but shutting down waits for them. They
 * must not leave by longjmp or an exception. Calls that could wait for them give them
 * TROUPE_INVALID and do nothing: their own pipeline's send, next and close, and troupe_close on an
 * engine that it is using. */
typedef void troupe_item_fn(void *state, troupe_stage *stage, const troupe_item *item);
/* `note` is what was given to troupe_stage_submit beside the request. */
typedef void troupe_result_fn(void *state, troupe_stage *stage, const troupe_item *note,
                              const troupe_result *result);
typedef void troupe_error_fn(void *state, troupe_stage *stage, const troupe_item *note,
                             const troupe_error *error);
typedef void troupe_end_fn(void *state, troupe_stage *stage);

typedef struct troupe_stage_options {
    size_t size;
    const char *name; /* ASCII letters, digits, '_' and '-'; neither "input" nor "output" */
    /* Where it may send, such as "review,output". A stage named here must come later, so there is
     * no cycle. Default: the next stage, or "output" for the last. */
    const char *to;
    void *state; /* passed to its functions */

    troupe_item_fn *on_item;     /* for each item, in the order in which its sender sent it */
    troupe_result_fn *on_result; /* for each request that succeeds; needed if it has engines */
    troupe_error_fn *on_error;   /* for each that does not. Default: fail the pipeline */
    /* In a drain, once no item can come and every request is answered. If it submits more, it is
     * called again when those are. Default: nothing */
    troupe_end_fn *on_end;

    uint32_t capacity; /* items that each of its senders may have unread. Default: 16 */
    /* It takes no item while this many requests are unanswered, and never has more than this in
     * its engines. Default: 16 */
    uint32_t max_requests;
    bool any_order; /* answer requests as they finish, not in the order of their submission */

    /* Those that it may submit to. Others may use them too, and they may be stopped or closed
     * before the pipeline is, which fails its requests. troupe_close then waits for the stage's
     * current call to return. */
    troupe_engine *const *engines;
    size_t engine_count;
} troupe_stage_options;

/* These three are for a stage's own functions. None waits. A mistake, or a lack of memory, fails
 * the pipeline. False means that it has failed or been aborted, so a long loop can give up.
 * Back-pressure acts between calls: all that one call sends or submits is held, without bound. */

/* Sends an item to one of the names in the stage's `to`, or with NULL to all of them. What has no
 * room yet is kept, in order, until it has. */
TROUPE_API bool troupe_stage_send(troupe_stage *stage, const char *to, uint64_t tag,
                                  const void *data, size_t data_size);

/* Submits a request, as soon as the engine is not busy. Unless the pipeline fails or is aborted,
 * exactly one on_result or on_error follows, with the tag and data as its note. The request's
 * user_data is not used. */
TROUPE_API bool troupe_stage_submit(troupe_stage *stage, troupe_engine *engine,
                                    const troupe_request *request, uint64_t tag, const void *data,
                                    size_t data_size);

/* Aborts the pipeline with this error, to which the stage's name is added. The first one counts. */
TROUPE_API void troupe_stage_fail(troupe_stage *stage, troupe_status status, const char *message);

/* ---- Running a pipeline --------------------------------------------------------------------- */

typedef struct troupe_pipeline_options {
    size_t size;
    const troupe_stage_options *stages; /* an array */
    size_t stage_count;
    uint32_t output_capacity; /* items that each stage may have unread there. Default: 16 */
    const char *trace_path;   /* a file to record every call and item in, as Chrome trace JSON */
    troupe_log_fn *log;       /* Default: silence */
    void *callback_context;   /* passed to it */
    const troupe_allocator *allocator;
} troupe_pipeline_options;

/* Checks and connects the stages, and starts a thread for each. */
TROUPE_API troupe_status troupe_pipeline_open(const troupe_pipeline_options *options,
                                              troupe_pipeline **pipeline, troupe_error **error);

/* Sends an item to the stage named `to`, or with NULL to the first. It gives TROUPE_BUSY if there
 * is no room within `timeout_ms`, and TROUPE_STOPPED after a drain, an abort or a failure. The
 * timeout cannot be negative: room may have to be made by reading the output. Not for stages. */
TROUPE_API troupe_status troupe_pipeline_send(troupe_pipeline *pipeline, const char *to,
                                              uint64_t tag, const void *data, size_t data_size,
                                              int64_t timeout_ms, troupe_error **error);

/* Waits up to `timeout_ms` (forever if negative) for an item that was sent to "output": TROUPE_OK,
 * TROUPE_TIMEOUT, or TROUPE_STOPPED once every stage has ended and the output is empty. No stage's
 * function runs after that, and troupe_pipeline_close says how it ended. Not for stages. */
TROUPE_API troupe_status troupe_pipeline_next(troupe_pipeline *pipeline, int64_t timeout_ms,
                                              troupe_item **item);
TROUPE_API void troupe_item_release(troupe_item *item);

/* As troupe_queue_fd, for troupe_pipeline_next. */
TROUPE_API int troupe_pipeline_fd(const troupe_pipeline *pipeline);

/* Both refuse further input, and return at once. In a drain, each stage ends when it has handled
 * all that was sent to it. In an abort, which may follow a drain, each ends as soon as its current
 * call returns: its requests are cancelled, and items short of the output are dropped. */
TROUPE_API void troupe_pipeline_drain(troupe_pipeline *pipeline);
TROUPE_API void troupe_pipeline_abort(troupe_pipeline *pipeline);

/* Aborts, and gives back every thread and byte. It returns TROUPE_OK if a drain was complete and
 * its output read, or else the first failure, or else TROUPE_CANCELLED. No other call on this
 * pipeline may be running, but for its stages' own, and none may follow. Accepts NULL. */
TROUPE_API troupe_status troupe_pipeline_close(troupe_pipeline *pipeline, troupe_error **error);

#ifdef __cplusplus
}
#endif

#endif
