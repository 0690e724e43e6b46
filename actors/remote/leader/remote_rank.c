/* Keeps what a rank has been asked, to know an answer from noise. */
#include "actors/remote/leader/remote_rank.h"

#include <string.h>

#include "actors/remote/wire/plan_frame.h"

void seat_take(struct seat *seat, const struct welcome *welcome, const struct watch *watch)
{
    link_post(&seat->link, FRAME_WELCOME, 0, welcome, sizeof *welcome);
    seat->pulse = pulse_start(welcome->silence_ns, watch);
    if (seat->device)
        seat->pulse.heard_at_ns += HELPER_START_NS;
    seat->phase = PHASES;
    seat->step_count = 0;
    seat->has_complained = false;
    edge_send(seat->to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
}

void seat_clear(struct seat *seat)
{
    link_close(&seat->link);
    child_kill(&seat->child);
}

static void name_prepend(const struct seat *seat, struct error *error)
{
    if (seat->phase < PHASES)
        error_prepend(error, "%s, while %s", seat->name, phase_name(seat->phase));
    else
        error_prepend(error, "%s", seat->name);
}

void seat_fail(struct seat *seat)
{
    name_prepend(seat, &seat->error);
    seat_clear(seat);
    edge_send(seat->to_coordinator, (struct message){MESSAGE_RANK_FAILED, .error = &seat->error});
}

void seat_relay(struct seat *seat, struct message message, struct route route)
{
    seat->has_complained &= message.epoch == seat->epoch;
    seat->epoch = message.epoch;
    if (message.kind == MESSAGE_STEP) {
        seat->steps[seat->step_count++] = message.step;
        plan_post(&seat->link, message.epoch, &message.step->plan);
        return;
    }
    seat->step_count = 0;
    seat->phase = message.number;
    struct order order = {message.number, *message.pool, route};
    link_post(&seat->link, FRAME_PREPARE, message.epoch, &order, sizeof order);
}

static bool answer_hear(struct seat *seat, const struct frame *frame, struct error *error)
{
    struct prepared answer;
    if (!frame_read(frame, &answer, sizeof answer, error))
        return false;
    struct device_info *device = &answer.report.device;
    if (seat->phase == PHASES || answer.phase != seat->phase || device->dtype > DTYPE_LAST ||
        answer.report.transport > TRANSPORT_HOST ||
        (answer.phase >= PHASE_LOAD && answer.report.pool.kv_blocks == 0))
        return frame_refuse(frame, error);
    frame_text_clean(device->name, sizeof device->name);
    frame_text_clean(device->kind, sizeof device->kind);
    seat->report = answer.report;
    if (!seat->weights_digest)
        seat->weights_digest = answer.report.weights_digest;
    seat->phase = PHASES;
    edge_send(seat->to_coordinator,
              (struct message){MESSAGE_PREPARED, .report = &seat->report, .epoch = seat->epoch});
    return true;
}

static bool results_hear(struct seat *seat, const struct frame *frame, struct error *error)
{
    if (seat->step_count == 0)
        return frame_refuse(frame, error);
    struct step *step = seat->steps[0];
    if (!frame_read(frame, step->results + seat->first_result,
                    step->plan.sample_count * sizeof *step->results, error))
        return false;
    memmove(seat->steps, seat->steps + 1, --seat->step_count * sizeof *seat->steps);
    edge_send(seat->to_coordinator,
              (struct message){MESSAGE_STEP_DONE, .step = step, .epoch = seat->epoch});
    return true;
}

static bool complaint_hear(struct seat *seat, const struct frame *frame, struct error *error)
{
    if (seat->has_complained)
        return frame_refuse(frame, error);
    if (!complaint_read(frame, &seat->complaint, error))
        return false;
    seat->has_complained = true;
    name_prepend(seat, &seat->complaint);
    edge_send(seat->to_coordinator,
              (struct message){MESSAGE_COMPLAINT, .error = &seat->complaint, .epoch = seat->epoch});
    return true;
}

bool seat_hear(struct seat *seat, const struct frame *frame, const struct log *log,
               struct error *error)
{
    bool is_stale = frame->header.tag != seat->epoch;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return frame_read(frame, &seat->loading, sizeof seat->loading, error);
    case FRAME_PREPARED:
        return is_stale || answer_hear(seat, frame, error);
    case FRAME_STEP_DONE:
        return is_stale || results_hear(seat, frame, error);
    case FRAME_COMPLAINT:
        return is_stale || complaint_hear(seat, frame, error);
    case FRAME_LOG:
        farewell_read(frame, error);
        log_write(log, MIN(frame->header.tag, TROUPE_LOG_DEBUG), "%s: %s", seat->name,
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
