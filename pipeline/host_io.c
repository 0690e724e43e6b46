/* The calls by which the host sends items into a pipeline and reads its output. */
#include "pipeline/state.h"
#include "runtime/host_buffer.h"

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

static bool item_send_waiting(troupe_stage *stage, struct item *item, uint64_t deadline_ns,
                              struct error *error)
{
    troupe_pipeline *pipeline = stage->pipeline;
    for (;;) {
        uint32_t seen = doorbell_count(&pipeline->sender_doorbell);
        if (!input_check(pipeline, error))
            return false;
        if (connection_offer(&stage->from_host, item))
            return true;
        if (clock_now_ns() >= deadline_ns)
            return error_set(
                error, TROUPE_BUSY, "stage \"%s\" has no room. %s", stage->options.name,
                output_is_full(pipeline) ? "The output is full: read it, and try again."
                                         : "Try again, or wait longer.");
        doorbell_wait(&pipeline->sender_doorbell, seen, deadline_ns);
    }
}

static bool input_send(troupe_pipeline *pipeline, const char *to, troupe_item given,
                       int64_t timeout_ms, struct error *error)
{
    troupe_stage *stage = to ? pipeline_find_stage(pipeline, to, strlen(to)) : pipeline->stages;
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
    /* A sender increments `sending` before it reads `draining`, and a stage reads the two in the
     * opposite order. So no item is accepted for a stage that has already seen its input end. */
    pipeline->sending++;
    bool is_sent = item_send_waiting(stage, item, clock_deadline_ns(timeout_ms), error);
    if (--pipeline->sending == 0 && pipeline->draining)
        pipeline_wake_all(pipeline);
    if (!is_sent)
        item_free(item);
    return is_sent;
}

troupe_status troupe_pipeline_send(troupe_pipeline *pipeline, const char *to, uint64_t tag,
                                   const void *data, size_t data_size, int64_t timeout_ms,
                                   troupe_error **error)
{
    if (!pipeline)
        return outcome_report_null("pipeline", error);
    struct error cause;
    troupe_item given = {data, data_size, tag, INPUT_NAME};
    bool is_sent = pipeline_check_caller(pipeline, __func__, &cause) &&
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
    if (!pipeline_check_caller(pipeline, __func__, &cause))
        return cause.status;
    struct pointer entry;
    troupe_status status = inbox_take(&pipeline->output, timeout_ms, &entry);
    if (status != TROUPE_OK)
        return status;
    struct item *taken = entry.value;
    connection_return_credit(taken->connection);
    *item = &taken->view;
    return TROUPE_OK;
}

int troupe_pipeline_fd(const troupe_pipeline *pipeline)
{
    return pipeline_is_usable(pipeline) ? pipeline->output.fd : -1;
}
