/* The actor that runs one of the host's stages. It decides when to call the stage's functions.
 * In: items, and its engines' events.
 * Out: items, and requests.
 * Always: no function is called while an item that an earlier call sent is in a backlog. */
#include "pipeline/host_stage.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "pipeline/stage_trace.h"
#include "runtime/link.h"

static bool answer_deliver(troupe_stage *stage)
{
    struct submission *submission = pending_requests_take(&stage->pending_requests);
    if (!submission)
        return false;
    const troupe_stage_options *options = &stage->options;
    const troupe_item *note = &submission->note->view;
    struct trace_slice slice = {submission->result ? "on_result" : "on_error",
                                .start_ns = stage_trace_now_ns(stage)};
    if (submission->result) {
        options->on_result(options->state, stage, note, submission->result);
    } else if (options->on_error) {
        troupe_error error = {submission->error.status, submission->error.message,
                              submission->error.field};
        options->on_error(options->state, stage, note, &error);
    } else {
        error_prepend(&submission->error, "the request with tag %" PRIu64, note->tag);
        stage_fail(stage, &submission->error);
    }
    stage_trace(stage, slice, note->tag);
    submission_free(&stage->pending_requests, submission);
    return true;
}

static bool item_deliver(troupe_stage *stage)
{
    struct pointer entry;
    if (stage->pending_requests.count >= stage->options.max_requests ||
        !pointer_ring_take(&stage->ring, &entry))
        return false;
    struct item *item = entry.value;
    connection_return_credit(item->connection);
    trace_counter(stage->track, item->connection->name, item->connection->unread);
    struct trace_slice slice = {"on_item", .start_ns = stage_trace_now_ns(stage),
                                .arrow = {item->arrow, .arrives = true}};
    stage->options.on_item(stage->options.state, stage, &item->view);
    stage_trace(stage, slice, item->view.tag);
    item_free(item);
    return true;
}

static void end_deliver(troupe_stage *stage)
{
    if (stage->options.on_end) {
        struct trace_slice slice = {"on_end", .start_ns = stage_trace_now_ns(stage)};
        stage->options.on_end(stage->options.state, stage);
        stage_trace(stage, slice, 0);
    }
    if (stage->pending_requests.count == 0)
        stage->phase = STAGE_ENDING;
}

static bool backlogs_flush(troupe_stage *stage)
{
    bool is_clear = true;
    for (uint32_t i = 0; i < stage->connection_count; i++)
        is_clear &= connection_flush(&stage->connections[i]);
    return is_clear;
}

static uint64_t stage_end(troupe_stage *stage, bool is_drained)
{
    stage->phase = STAGE_ENDED;
    pending_requests_close(&stage->pending_requests);
    for (uint32_t i = 0; is_drained && i < stage->connection_count; i++) {
        troupe_stage *receiver = stage->connections[i].receiver;
        if (receiver && --receiver->senders == 0)
            doorbell_ring(&receiver->runner.doorbell);
    }
    stage->pipeline->drained += is_drained;
    if (--stage->pipeline->running == 0)
        inbox_seal(&stage->pipeline->output);
    return ACTOR_IDLE;
}

/* Calls at most one of the stage's functions, so an abort or a closing engine waits for one call at
 * most. */
static uint64_t stage_advance(troupe_stage *stage, uint64_t now_ns)
{
    troupe_pipeline *pipeline = stage->pipeline;
    if (stage->phase == STAGE_ENDED)
        return ACTOR_IDLE;
    if (pipeline->aborted)
        return stage_end(stage, false);
    uint64_t retry_ns = pending_requests_work(&stage->pending_requests, now_ns);
    if (!backlogs_flush(stage))
        return retry_ns;
    if (stage->phase == STAGE_ENDING)
        return stage_end(stage, true);

    /* Computed before the ring is read, so that an empty ring then stays empty. */
    bool input_has_ended = pipeline->draining && pipeline->sending == 0 && stage->senders == 0;
    if (answer_deliver(stage) || item_deliver(stage))
        return ACTOR_AGAIN;
    if (!input_has_ended || stage->pending_requests.count > 0)
        return retry_ns;
    end_deliver(stage);
    return ACTOR_AGAIN;
}

/* ---- The stage's thread ---- */

static uint64_t host_stage_step(void *state, uint64_t now_ns)
{
    troupe_stage *stage = state;
    stage->is_in_step = true;
    uint64_t next_ns = stage_advance(stage, now_ns);
    stage->is_in_step = false;
    return next_ns;
}

static void host_stage_park(void *state, uint64_t deadline_ns)
{
    troupe_stage *stage = state;
    if (deadline_ns == ACTOR_AGAIN)
        return;
    struct pollfd descriptors[1 + TROUPE_MAX_STAGE_ENGINES] = {{stage->event_fd, POLLIN, 0}};
    descriptors_wait(descriptors,
                     1 + pending_requests_pollfds(&stage->pending_requests, descriptors + 1),
                     deadline_ns);
    if (descriptors[0].revents)
        eventfd_read(stage->event_fd, &(eventfd_t){0});
}

bool host_stage_start(troupe_stage *stage, struct error *error)
{
    troupe_pipeline *pipeline = stage->pipeline;
    stage->track = trace_track_new(pipeline->trace, stage->options.name);
    if (pipeline->trace && !stage->track)
        return error_no_memory(error);
    stage->next_arrow = (uint64_t)(stage - pipeline->stages + 1) << 48;
    if (stage->pending_requests.client_count > 0) {
        stage->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (stage->event_fd < 0)
            return error_errno(error, errno, "cannot start stage \"%s\"", stage->options.name);
        stage->runner.doorbell.event_fd = &stage->event_fd;
        stage->runner.park = host_stage_park;
    }
    stage->runner.name = stage->options.name;
    actor_thread_add(&stage->runner, (struct actor){host_stage_step, stage});
    return actor_thread_start(&stage->runner, error);
}

void host_stage_free(troupe_stage *stage)
{
    for (uint32_t i = 0; i < stage->connection_count; i++)
        connection_drop_backlog(&stage->connections[i]);
    struct pointer entry;
    while (stage->ring.slots && pointer_ring_take(&stage->ring, &entry))
        item_free(entry.value);
    if (stage->event_fd >= 0)
        close(stage->event_fd);
}
