/* The calls that a stage's own functions make: send, submit and fail. */
#include <string.h>

#include "pipeline/stage_trace.h"

static bool stage_may_act(troupe_stage *stage, const char *call)
{
    if (!stage || !fork_guard_passes(stage->pipeline->fork_guard))
        return false;
    if (stage_is_this_thread(stage))
        return !stage->pipeline->aborted;
    struct error error;
    error_invalid(&error, NULL, "%s was called from outside its functions", call);
    return stage_fail(stage, &error);
}

static bool item_send(troupe_stage *stage, struct connection *connection, troupe_item given,
                      struct error *error)
{
    struct trace_slice slice = {"send", .start_ns = stage_trace_now_ns(stage)};
    struct item *item = item_new(&stage->pipeline->allocator, given, error);
    if (!item)
        return false;
    if (connection->receiver)
        item->arrow = slice.arrow.id = stage->next_arrow++;
    connection_send(connection, item);
    stage_trace(stage, slice, given.tag);
    trace_counter(stage->track, connection->name, connection->unread);
    return true;
}

bool troupe_stage_send(troupe_stage *stage, const char *to, uint64_t tag, const void *data,
                       size_t data_size)
{
    if (!stage_may_act(stage, __func__))
        return false;
    troupe_item given = {data, data_size, tag, stage->options.name};
    struct error error;
    bool is_sent = false;
    for (uint32_t i = 0; i < stage->connection_count; i++) {
        if (to && strcmp(to, connection_target(&stage->connections[i])) != 0)
            continue;
        is_sent = item_send(stage, &stage->connections[i], given, &error);
        if (!is_sent)
            return stage_fail(stage, &error);
    }
    if (is_sent)
        return true;
    if (to)
        error_invalid(&error, "to", "it sent an item to \"%s\", which its `to` does not name", to);
    else
        error_invalid(&error, "to", "it sent an item, but its `to` is empty");
    return stage_fail(stage, &error);
}

bool troupe_stage_submit(troupe_stage *stage, troupe_engine *engine, const troupe_request *request,
                         uint64_t tag, const void *data, size_t data_size)
{
    if (!stage_may_act(stage, __func__))
        return false;
    struct trace_slice slice = {"submit", .start_ns = stage_trace_now_ns(stage)};
    troupe_item note = {data, data_size, tag, stage->options.name};
    struct error error;
    if (!pending_requests_submit(&stage->pending_requests, engine, request, note, &error))
        return stage_fail(stage, &error);
    stage_trace(stage, slice, tag);
    return true;
}

void troupe_stage_fail(troupe_stage *stage, troupe_status status, const char *message)
{
    if (!stage || !fork_guard_passes(stage->pipeline->fork_guard))
        return;
    /* TROUPE_OK would report success, and TROUPE_FORKED that the caller is a child of fork. */
    bool is_failure = status != TROUPE_OK && status != TROUPE_FORKED;
    struct error error;
    error_format(&error, is_failure ? status : TROUPE_INVALID, NULL, "%s",
                 message ? message : "it failed, and did not say why");
    stage_fail(stage, &error);
}
