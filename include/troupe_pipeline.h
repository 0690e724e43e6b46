/* Pipelines: a service's own actors, on the same runtime as Troupe's actors.
 *
 * A stage is your state and a few functions, which one thread calls one at a time. Stages pass
 * items to later stages through bounded rings, and submit requests to engines. While an item that a
 * stage sent is waiting for room, the stage is not called. So a slow stage or reader slows its
 * senders.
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
    const void *data; /* aligned like the allocator's memory, and followed by a NUL */
    size_t data_size;
    uint64_t tag;     /* any number that the sender chose, to identify the item */
    const char *from; /* the stage that sent it, or "input" */
} troupe_item;

/* ---- Defining a stage ----------------------------------------------------------------------- */

/* A stage's functions run on the stage's own thread, which blocks every signal except faults. Their
 * arguments are valid until they return. They may run for long, but closing the pipeline waits for
 * them. They must not leave by longjmp or an exception.
 *
 * Some calls would wait for the stage that makes them, so they return TROUPE_INVALID and do
 * nothing: send, next and close on the stage's own pipeline, and troupe_close on an engine that the
 * pipeline uses. */
typedef void troupe_item_fn(void *state, troupe_stage *stage, const troupe_item *item);
/* `note` holds the tag and data that were given to troupe_stage_submit with the request. */
typedef void troupe_result_fn(void *state, troupe_stage *stage, const troupe_item *note,
                              const troupe_result *result);
typedef void troupe_error_fn(void *state, troupe_stage *stage, const troupe_item *note,
                             const troupe_error *error);
typedef void troupe_end_fn(void *state, troupe_stage *stage);

typedef struct troupe_stage_options {
    size_t size;
    const char *name; /* ASCII letters, digits, '_' and '-'; neither "input" nor "output" */
    /* The stages that it may send to, such as "review,output". Each must come later, so there is no
     * cycle. Default: the next stage, or "output" for the last stage. */
    const char *to;
    void *state; /* passed to its functions */

    troupe_item_fn *on_item;     /* for each item, in the order in which its sender sent it */
    troupe_result_fn *on_result; /* for each request that succeeds; needed if it has engines */
    troupe_error_fn *on_error;   /* for each request that fails. Default: fail the pipeline */
    /* Called in a drain, once no item can come and every request is answered. If it submits more
     * requests, it is called again when they are answered. Default: nothing */
    troupe_end_fn *on_end;

    uint32_t capacity; /* items that each of its senders may have unread. Default: 16 */
    /* The stage takes no item while this many of its requests are unanswered, and never has more
     * than this many in its engines. Default: 16 */
    uint32_t max_requests;
    bool any_order; /* answer requests as they finish, not in the order of their submission */

    /* The engines that the stage may submit to. Others may use them too. An engine may be stopped
     * or closed before the pipeline is, which fails the stage's requests there. troupe_close then
     * waits for the stage's current call to return. */
    troupe_engine *const *engines;
    size_t engine_count;
} troupe_stage_options;

/* Only a stage's own functions may make the next three calls, and none of them waits. A wrong
 * argument, or a lack of memory, fails the pipeline. False means that the pipeline has failed or
 * been aborted, so a long loop can give up. Back-pressure acts between calls of the stage's
 * functions: everything that one function call sends or submits is buffered, without bound. */

/* Sends an item to one of the names in the stage's `to`, or with NULL to all of them. Items that
 * find no room are kept in order, and sent when there is room. */
TROUPE_API bool troupe_stage_send(troupe_stage *stage, const char *to, uint64_t tag,
                                  const void *data, size_t data_size);

/* Submits a request, as soon as the engine is not busy. Unless the pipeline fails or is aborted,
 * exactly one on_result or on_error follows, with the tag and data as its note. The request's
 * user_data is not used. */
TROUPE_API bool troupe_stage_submit(troupe_stage *stage, troupe_engine *engine,
                                    const troupe_request *request, uint64_t tag, const void *data,
                                    size_t data_size);

/* Aborts the pipeline with this error, to which the stage's name is added. The pipeline keeps only
 * its first error. */
TROUPE_API void troupe_stage_fail(troupe_stage *stage, troupe_status status, const char *message);

/* ---- Running a pipeline --------------------------------------------------------------------- */

typedef struct troupe_pipeline_options {
    size_t size;
    const troupe_stage_options *stages; /* an array */
    size_t stage_count;
    uint32_t output_capacity; /* items that each stage may have unread in the output. Default: 16 */
    const char *trace_path;   /* a file to record every call and item in, as Chrome trace JSON */
    troupe_log_fn *log;       /* Default: silence */
    void *callback_context;   /* passed to `log` */
    const troupe_allocator *allocator;
} troupe_pipeline_options;

/* Checks and connects the stages, and starts a thread for each. */
TROUPE_API troupe_status troupe_pipeline_open(const troupe_pipeline_options *options,
                                              troupe_pipeline **pipeline, troupe_error **error);

/* Sends an item to the stage named `to`, or with NULL to the first stage. Returns TROUPE_BUSY if
 * there is no room within `timeout_ms`, and TROUPE_STOPPED after a drain, an abort or a failure.
 * The timeout cannot be negative, because room may appear only when you read the output. A stage
 * may not call this. */
TROUPE_API troupe_status troupe_pipeline_send(troupe_pipeline *pipeline, const char *to,
                                              uint64_t tag, const void *data, size_t data_size,
                                              int64_t timeout_ms, troupe_error **error);

/* Waits up to `timeout_ms` (forever if negative) for an item that was sent to "output". Returns
 * TROUPE_OK, TROUPE_TIMEOUT, or TROUPE_STOPPED once every stage has ended and the output is empty.
 * No stage's function runs after that, and troupe_pipeline_close says how the pipeline ended. A
 * stage may not call this. */
TROUPE_API troupe_status troupe_pipeline_next(troupe_pipeline *pipeline, int64_t timeout_ms,
                                              troupe_item **item);
TROUPE_API void troupe_item_release(troupe_item *item);

/* As troupe_queue_fd, for troupe_pipeline_next. */
TROUPE_API int troupe_pipeline_fd(const troupe_pipeline *pipeline);

/* Both refuse further input, and return at once. In a drain, each stage ends when it has handled
 * all that was sent to it. In an abort, which may follow a drain, each stage ends as soon as its
 * current call returns. Its requests are cancelled, and items that have not reached the output are
 * dropped. */
TROUPE_API void troupe_pipeline_drain(troupe_pipeline *pipeline);
TROUPE_API void troupe_pipeline_abort(troupe_pipeline *pipeline);

/* Aborts the pipeline, ends every thread and frees all memory. Returns TROUPE_OK if a drain was
 * complete and its output was read; otherwise the first failure, or TROUPE_CANCELLED if there was
 * none. No other call on this pipeline may be running, except those of its stages, and none may
 * follow. Accepts NULL. */
TROUPE_API troupe_status troupe_pipeline_close(troupe_pipeline *pipeline, troupe_error **error);

#ifdef __cplusplus
}
#endif

#endif
