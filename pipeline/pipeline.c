/* Opens and closes a pipeline. */
#include "engine/sized.h"
#include "pipeline/host_stage.h"
#include "pipeline/topology.h"
#include "runtime/allocator.h"
#include "runtime/host_buffer.h"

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

/* Frees a pipeline, even a partly opened one. False, with the reason, unless all its work was
 * done. */
static bool pipeline_free(troupe_pipeline *pipeline, struct error *error)
{
    troupe_pipeline_abort(pipeline);
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        actor_thread_stop(&pipeline->stages[i].runner);
        /* The stage's thread may have ended without seeing the abort. Cancel its requests now,
         * because a later stage's call may be waiting for room in the same engine. */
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
    bool is_complete =
        pipeline_check_caller(pipeline, __func__, &cause) && pipeline_free(pipeline, &cause);
    return outcome_report(is_complete, &cause, &allocator, error);
}
