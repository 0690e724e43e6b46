/* The blocking, one-call form: a queue of its own, and its events joined into one result. */
#include "engine/queue.h"
#include "engine/result_builder.h"
#include "engine/sized.h"
#include "runtime/host_buffer.h"

static bool events_collect(struct result_builder *builder, troupe_queue *queue, struct error *error)
{
    for (;;) {
        troupe_event *event;
        troupe_next(queue, -1, &event);
        bool is_last = event->kind == TROUPE_EVENT_FINISHED;
        bool is_added = result_builder_add(builder, event, error);
        troupe_event_release(event);
        if (is_last || !is_added)
            return is_added;
    }
}

static bool generate(troupe_engine *engine, const troupe_request *given, troupe_result **result,
                     struct error *error)
{
    troupe_request params;
    if (!fork_guard_check(engine->fork_guard, error) || !sized_read_request(&params, given, error))
        return false;
    troupe_queue *queue = queue_open(engine, 1, error);
    struct result_builder builder = {0};
    if (queue && queue_submit(queue, &params, NULL, error) &&
        result_builder_open(&builder, &engine->allocator, &params, error) &&
        events_collect(&builder, queue, error))
        *result = result_builder_finish(&builder, error);
    troupe_queue_close(queue);
    result_builder_close(&builder);
    return *result != NULL;
}

troupe_status troupe_generate(troupe_engine *engine, const troupe_request *request,
                              troupe_result **result, troupe_error **error)
{
    if (result)
        *result = NULL;
    if (!engine || !result)
        return outcome_report_null("engine or result", error);
    struct error cause;
    return outcome_report(generate(engine, request, result, &cause), &cause, &engine->allocator,
                          error);
}
