/* A pipeline as the host's threads see it: opened, fed, read, ended and closed. */
#include "pipeline/pipeline.h"

#include <string.h>

#include "engine/sized.h"
#include "runtime/allocator.h"
#include "runtime/host_buffer.h"

static bool is_usable(const troupe_pipeline *pipeline)
{
    return pipeline && fork_guard_passes(pipeline->fork_guard);
}

const troupe_stage *pipeline_calling_stage(const troupe_pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        if (stage_is_this_thread(&pipeline->stages[i]))
            return &pipeline->stages[i];
    }
    return NULL;
}

/* A stage that waited on its own pipeline could be waiting for itself. */
static bool caller_check(const troupe_pipeline *pipeline, const char *call, struct error *error)
{
    if (!fork_guard_check(pipeline->fork_guard, error))
        return false;
    const troupe_stage *stage = pipeline_calling_stage(pipeline);
    if (stage)
        return error_invalid(error, NULL, "stage \"%s\" called %s, and so would wait for itself",
                             stage->options.name, call);
    return true;
}

/* ---- Ending ---- */

static void everyone_wake(troupe_pipeline *pipeline)
{
    doorbell_ring(&pipeline->room);
    for (uint32_t i = 0; i < pipeline->stage_count; i++)
        doorbell_ring(&pipeline->stages[i].runner.doorbell);
}

void troupe_pipeline_drain(troupe_pipeline *pipeline)
{
    if (is_usable(pipeline) && !atomic_exchange(&pipeline->draining, true))
        everyone_wake(pipeline);
}

void troupe_pipeline_abort(troupe_pipeline *pipeline)
{
    if (is_usable(pipeline) && !atomic_exchange(&pipeline->aborted, true))
        everyone_wake(pipeline);
}

void pipeline_fail(troupe_pipeline *pipeline, const struct error *error)
{
    if (atomic_exchange(&pipeline->failure_claimed, true)) {
        log_write(&pipeline->log, TROUPE_LOG_WARNING, "a pipeline that had failed also met: %s",
                  error->message);
    } else {
        pipeline->failure = *error;
        pipeline->failed = true;
        log_write(&pipeline->log, TROUPE_LOG_ERROR, "a pipeline has failed: %s", error->message);
    }
    troupe_pipeline_abort(pipeline);
}

void pipeline_count_out(troupe_pipeline *pipeline)
{
    if (--pipeline->running == 0)
        inbox_seal(&pipeline->output);
}

/* ---- Sending and reading ---- */

static bool input_check(const troupe_pipeline *pipeline, struct error *error)
{
    if (pipeline->failed)
        return error_set(error, TROUPE_STOPPED, "the pipeline has failed: %s",
                         pipeline->failure.message);
    if (pipeline->aborted || pipeline->draining)
        return error_set(error, TROUPE_STOPPED, "the pipeline takes no input after %s",
                         pipeline->aborted ? "an abort" : "a drain");
    return true;
}

static bool output_is_full(const troupe_pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        const troupe_stage *stage = &pipeline->stages[i];
        for (uint32_t k = 0; k < stage->connection_count; k++) {
            const struct connection *connection = &stage->connections[k];
            if (!connection->receiver && connection->unread == connection->capacity)
                return true;
        }
    }
    return false;
}

static bool item_place(troupe_stage *stage, struct item *item, uint64_t deadline_ns,
                       struct error *error)
{
    troupe_pipeline *pipeline = stage->pipeline;
    for (;;) {
        uint32_t seen = doorbell_count(&pipeline->room);
        if (!input_check(pipeline, error))
            return false;
        if (connection_offer(&stage->from_host, item))
            return true;
        if (clock_now_ns() >= deadline_ns)
            return error_set(
                error, TROUPE_BUSY, "stage \"%s\" has no room. %s", stage->options.name,
                output_is_full(pipeline) ? "The output is full: read it, and try again."
                                         : "Try again, or wait longer.");
        doorbell_wait(&pipeline->room, seen, deadline_ns);
    }
}

static bool input_send(troupe_pipeline *pipeline, const char *to, troupe_item given,
                       int64_t timeout_ms, struct error *error)
{
    troupe_stage *stage = to ? topology_find(pipeline, to, strlen(to)) : pipeline->stages;
    if (!stage)
        return error_invalid(error, "to", "no stage is named \"%s\"", to);
    if (timeout_ms < 0)
        return error_invalid(error, "timeout_ms",
                             "give a timeout of 0 or more: while the output is unread, room may "
                             "never come");
    struct item *item =
        input_check(pipeline, error) ? item_new(&pipeline->allocator, given, error) : NULL;
    if (!item)
        return false;
    /* A sender counts itself in before it looks at `draining`, and a stage looks in the other
     * order, so no item is accepted by a stage that has seen its input end. */
    pipeline->sending++;
    bool is_placed = item_place(stage, item, clock_deadline_ns(timeout_ms), error);
    if (--pipeline->sending == 0 && pipeline->draining)
        everyone_wake(pipeline);
    if (!is_placed)
        item_free(item);
    return is_placed;
}

troupe_status troupe_pipeline_send(troupe_pipeline *pipeline, const char *to, uint64_t tag,
                                   const void *data, size_t data_size, int64_t timeout_ms,
                                   troupe_error **error)
{
    if (!pipeline)
        return outcome_report_null("pipeline", error);
    struct error cause;
    troupe_item given = {data, data_size, tag, INPUT_NAME};
    bool is_sent = caller_check(pipeline, __func__, &cause) &&
                   input_send(pipeline, to, given, timeout_ms, &cause);
    return outcome_report(is_sent, &cause, &pipeline->allocator, error);
}

troupe_status troupe_pipeline_next(troupe_pipeline *pipeline, int64_t timeout_ms,
                                   troupe_item **item)
{
    if (item)
        *item = NULL;
    if (!pipeline || !item)
        return TROUPE_INVALID;
    struct error cause;
    if (!caller_check(pipeline, __func__, &cause))
        return cause.status;
    struct pointer entry;
    troupe_status status = inbox_take(&pipeline->output, timeout_ms, &entry);
    if (status != TROUPE_OK)
        return status;
    struct item *taken = entry.value;
    connection_make_room(taken->connection);
    *item = &taken->shown;
    return TROUPE_OK;
}

int troupe_pipeline_fd(const troupe_pipeline *pipeline)
{
    return is_usable(pipeline) ? pipeline->output.fd : -1;
}

/* ---- Opening and closing ---- */

static bool pipeline_start(troupe_pipeline *pipeline, const troupe_pipeline_options *options,
                           struct error *error)
{
    if (!topology_build(pipeline, options, error))
        return false;
    if (options->trace_path) {
        pipeline->trace = trace_open(options->trace_path, &pipeline->arena, error);
        if (!pipeline->trace)
            return false;
    }
    pipeline->running = pipeline->stage_count;
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        if (!host_stage_start(&pipeline->stages[i], error))
            return false;
    }
    return true;
}

/* Returns how many items of the output were unread. */
static size_t output_close(struct inbox *output)
{
    size_t unread = 0;
    if (output->fd < 0)
        return unread;
    for (struct pointer entry; inbox_take(output, 0, &entry) == TROUPE_OK; unread++)
        item_free(entry.value);
    inbox_close(output);
    return unread;
}

/* Undoes any part of an open. False, with the reason, unless the pipeline did all its work. */
static bool pipeline_free(troupe_pipeline *pipeline, struct error *error)
{
    troupe_pipeline_abort(pipeline);
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        actor_thread_stop(&pipeline->stages[i].runner);
        /* Its thread may have ended without seeing the abort, and a later stage's call may be
         * waiting for its place in an engine. */
        pending_requests_close(&pipeline->stages[i].pending_requests);
    }
    for (uint32_t i = 0; i < pipeline->stage_count; i++)
        host_stage_free(&pipeline->stages[i]);
    size_t unread = output_close(&pipeline->output);
    if (!trace_close(pipeline->trace, error))
        log_write(&pipeline->log, TROUPE_LOG_WARNING, "%s", error->message);

    bool is_complete = false;
    if (pipeline->failed)
        *error = pipeline->failure;
    else if (pipeline->drained < pipeline->stage_count)
        error_set(error, TROUPE_CANCELLED, "the pipeline was aborted before it had drained");
    else if (unread > 0)
        error_set(error, TROUPE_CANCELLED, "the pipeline was closed with %zu items unread", unread);
    else
        is_complete = true;
    arena_free(&pipeline->arena);
    troupe_allocator allocator = pipeline->allocator;
    allocator_free(&allocator, pipeline);
    return is_complete;
}

static bool pipeline_open(const troupe_pipeline_options *options, troupe_pipeline **out,
                          struct error *error)
{
    const troupe_allocator *allocator = allocator_or_system(options->allocator);
    troupe_pipeline *pipeline = allocator_new(allocator, 1, sizeof *pipeline);
    if (!pipeline)
        return error_no_memory(error);
    pipeline->fork_guard = fork_guard_new();
    pipeline->allocator = *allocator;
    pipeline->arena.allocator = &pipeline->allocator;
    pipeline->log = (struct log){options->log, options->callback_context};
    pipeline->output.fd = -1;
    if (pipeline_start(pipeline, options, error)) {
        *out = pipeline;
        return true;
    }
    pipeline_free(pipeline, &(struct error){0});
    return false;
}

troupe_status troupe_pipeline_open(const troupe_pipeline_options *options,
                                   troupe_pipeline **pipeline, troupe_error **error)
{
    if (!pipeline)
        return outcome_report_null("pipeline", error);
    *pipeline = NULL;
    struct error cause;
    troupe_pipeline_options read;
    bool is_open = sized_read_pipeline_options(&read, options, &cause) &&
                   pipeline_open(&read, pipeline, &cause);
    return outcome_report(is_open, &cause, allocator_or_system(read.allocator), error);
}

troupe_status troupe_pipeline_close(troupe_pipeline *pipeline, troupe_error **error)
{
    if (!pipeline)
        return outcome_report(true, NULL, &allocator_system, error);
    troupe_allocator allocator = pipeline->allocator;
    struct error cause;
    bool is_complete = caller_check(pipeline, __func__, &cause) && pipeline_free(pipeline, &cause);
    return outcome_report(is_complete, &cause, &allocator, error);
}
