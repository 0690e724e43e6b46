/* Keeps what a rank has been asked, to know an answer from noise. */
#include "actors/remote/leader/remote_rank.h"

#include <string.h>

#include "actors/remote/wire/plan_frame.h"

void remote_rank_take(struct remote_rank *remote_rank, const struct welcome *welcome,
                      const struct watch *watch)
{
    link_post(&remote_rank->link, FRAME_WELCOME, 0, welcome, sizeof *welcome);
    remote_rank->heartbeat = heartbeat_start(welcome->silence_ns, watch);
    if (remote_rank->device)
        remote_rank->heartbeat.heard_at_ns += RANK_PROCESS_START_NS;
    remote_rank->phase = PHASES;
    remote_rank->step_count = 0;
    remote_rank->has_complained = false;
    edge_send(remote_rank->to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
}

void remote_rank_clear(struct remote_rank *remote_rank)
{
    link_close(&remote_rank->link);
    child_kill(&remote_rank->child);
}

static void name_prepend(const struct remote_rank *remote_rank, struct error *error)
{
    if (remote_rank->phase < PHASES)
        error_prepend(error, "%s, while %s", remote_rank->name, phase_name(remote_rank->phase));
    else
        error_prepend(error, "%s", remote_rank->name);
}

void remote_rank_fail(struct remote_rank *remote_rank)
{
    name_prepend(remote_rank, &remote_rank->error);
    remote_rank_clear(remote_rank);
    edge_send(remote_rank->to_coordinator,
              (struct message){MESSAGE_RANK_FAILED, .error = &remote_rank->error});
}

void remote_rank_forward(struct remote_rank *remote_rank, struct message message,
                         struct route route)
{
    remote_rank->has_complained &= message.epoch == remote_rank->epoch;
    remote_rank->epoch = message.epoch;
    if (message.kind == MESSAGE_STEP) {
        remote_rank->steps[remote_rank->step_count++] = message.step;
        plan_post(&remote_rank->link, message.epoch, &message.step->plan);
        return;
    }
    remote_rank->step_count = 0;
    remote_rank->phase = message.number;
    struct order order = {message.number, *message.pool, route};
    link_post(&remote_rank->link, FRAME_PREPARE, message.epoch, &order, sizeof order);
}

static bool answer_handle(struct remote_rank *remote_rank, const struct frame *frame,
                          struct error *error)
{
    struct prepared answer;
    if (!frame_read(frame, &answer, sizeof answer, error))
        return false;
    struct device_info *device = &answer.report.device;
    if (remote_rank->phase == PHASES || answer.phase != remote_rank->phase ||
        device->dtype > DTYPE_LAST || answer.report.transport > TRANSPORT_HOST ||
        (answer.phase >= PHASE_LOAD && answer.report.pool.kv_blocks == 0))
        return frame_refuse(frame, error);
    frame_text_clean(device->name, sizeof device->name);
    frame_text_clean(device->kind, sizeof device->kind);
    remote_rank->report = answer.report;
    if (!remote_rank->weights_digest)
        remote_rank->weights_digest = answer.report.weights_digest;
    remote_rank->phase = PHASES;
    edge_send(remote_rank->to_coordinator,
              (struct message){MESSAGE_PREPARED, .report = &remote_rank->report,
                               .epoch = remote_rank->epoch});
    return true;
}

static bool results_handle(struct remote_rank *remote_rank, const struct frame *frame,
                           struct error *error)
{
    if (remote_rank->step_count == 0)
        return frame_refuse(frame, error);
    struct step *step = remote_rank->steps[0];
    if (!frame_read(frame, step->results + remote_rank->first_result,
                    step->plan.sample_count * sizeof *step->results, error))
        return false;
    memmove(remote_rank->steps, remote_rank->steps + 1,
            --remote_rank->step_count * sizeof *remote_rank->steps);
    edge_send(remote_rank->to_coordinator,
              (struct message){MESSAGE_STEP_DONE, .step = step, .epoch = remote_rank->epoch});
    return true;
}

static bool transport_failure_handle(struct remote_rank *remote_rank, const struct frame *frame,
                                     struct error *error)
{
    if (remote_rank->has_complained)
        return frame_refuse(frame, error);
    if (!transport_failure_read(frame, &remote_rank->transport_failure, error))
        return false;
    remote_rank->has_complained = true;
    name_prepend(remote_rank, &remote_rank->transport_failure);
    edge_send(remote_rank->to_coordinator,
              (struct message){MESSAGE_TRANSPORT_FAILED, .error = &remote_rank->transport_failure,
                               .epoch = remote_rank->epoch});
    return true;
}

bool remote_rank_handle(struct remote_rank *remote_rank, const struct frame *frame,
                        const struct log *log, struct error *error)
{
    bool is_stale = frame->header.tag != remote_rank->epoch;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return frame_read(frame, &remote_rank->loading, sizeof remote_rank->loading, error);
    case FRAME_PREPARED:
        return is_stale || answer_handle(remote_rank, frame, error);
    case FRAME_STEP_DONE:
        return is_stale || results_handle(remote_rank, frame, error);
    case FRAME_TRANSPORT_FAILED:
        return is_stale || transport_failure_handle(remote_rank, frame, error);
    case FRAME_LOG:
        farewell_read(frame, error);
        log_write(log, MIN(frame->header.tag, TROUPE_LOG_DEBUG), "%s: %s", remote_rank->name,
                  error->message);
        return true;
    case FRAME_FAREWELL:
        farewell_read(frame, error);
        /* Whoever stopped the worker, it was not the leader's host. */
        if (error->status == TROUPE_OK || error->status == TROUPE_CANCELLED)
            error->status = TROUPE_DEVICE;
        return false;
    default:
        return frame_refuse(frame, error);
    }
}
