/* Tracks what a rank has been asked, so that an unexpected frame can be rejected. */
#include "actors/remote/leader/remote_rank.h"

#include <string.h>

#include "actors/remote/wire/plan_frame.h"

void remote_rank_attach(struct remote_rank *remote, const struct welcome *welcome,
                        const struct timeout_clock *clock)
{
    link_post(&remote->link, FRAME_WELCOME, 0, welcome, sizeof *welcome);
    remote->heartbeat = heartbeat_start(welcome->silence_ns, clock);
    if (remote->config.child_device)
        remote->heartbeat.received_at_ns += RANK_PROCESS_START_NS;
    remote->phase = PHASE_NONE;
    remote->step_count = 0;
    remote->has_transport_failed = false;
    remote->is_in_all_reduce = false;
    channel_send(remote->config.to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
}

void remote_rank_detach(struct remote_rank *remote)
{
    link_close(&remote->link);
    child_kill(&remote->child);
}

static void name_prepend(const struct remote_rank *remote, struct error *error)
{
    if (remote->phase != PHASE_NONE)
        error_prepend(error, "%s, while %s", remote->name, phase_name(remote->phase));
    else
        error_prepend(error, "%s", remote->name);
}

void remote_rank_fail(struct remote_rank *remote)
{
    name_prepend(remote, &remote->error);
    remote_rank_detach(remote);
    channel_send(remote->config.to_coordinator,
                 (struct message){MESSAGE_RANK_FAILED, .rank_failed = {&remote->error}});
}

void remote_rank_set_in_all_reduce(struct remote_rank *remote, bool is_in_all_reduce)
{
    if (is_in_all_reduce != remote->is_in_all_reduce)
        channel_send(remote->config.to_coordinator,
                     (struct message){MESSAGE_RANK_IN_ALL_REDUCE, remote->epoch,
                                      .rank_in_all_reduce = {is_in_all_reduce}});
    remote->is_in_all_reduce = is_in_all_reduce;
}

void remote_rank_forward(struct remote_rank *remote, struct message message,
                         struct nccl_hints hints)
{
    remote->has_transport_failed &= message.epoch == remote->epoch;
    remote->epoch = message.epoch;
    if (message.kind == MESSAGE_STEP) {
        remote->steps[remote->step_count++] = message.step.step;
        plan_post(&remote->link, message.epoch, &message.step.step->plan,
                  remote->config.cache_count);
        return;
    }
    remote->step_count = 0;
    remote->phase = message.prepare.phase;
    struct prepare_frame prepare = {message.prepare.phase, message.prepare.pool, hints};
    link_post(&remote->link, FRAME_PREPARE, message.epoch, &prepare, sizeof prepare);
}

static bool prepared_handle(struct remote_rank *remote, const struct frame *frame,
                            struct error *error)
{
    struct prepared_frame prepared;
    if (!frame_read(frame, &prepared, sizeof prepared, error))
        return false;
    struct device_info *device = &prepared.report.device;
    if (remote->phase == PHASE_NONE || prepared.phase != remote->phase ||
        device->dtype > DTYPE_LAST || prepared.report.transport > TRANSPORT_HOST ||
        (prepared.phase >= PHASE_LOAD && prepared.report.pool.kv_blocks == 0))
        return frame_reject(frame, error);
    frame_text_clean(device->name, sizeof device->name);
    frame_text_clean(device->kind, sizeof device->kind);
    remote->report = prepared.report;
    if (!remote->weights_digest)
        remote->weights_digest = prepared.report.weights_digest;
    remote->phase = PHASE_NONE;
    channel_send(remote->config.to_coordinator,
                 (struct message){MESSAGE_PREPARED, remote->epoch,
                                  .prepared = {prepared.phase, &remote->report}});
    return true;
}

static bool results_handle(struct remote_rank *remote, const struct frame *frame,
                           struct error *error)
{
    if (remote->step_count == 0)
        return frame_reject(frame, error);
    struct step *step = remote->steps[0];
    struct plan_result *results = step->results + remote->config.first_result;
    size_t results_size = step->plan.sample_count * sizeof *results;
    struct step_done_payload done = {.step = step};
    if (frame->header.size != results_size + sizeof done.experts_read)
        return frame_reject(frame, error);
    memcpy(results, frame->bytes, results_size);
    memcpy(&done.experts_read, frame->bytes + results_size, sizeof done.experts_read);
    /* After a transport failure the results may be anything, and the coordinator ignores them. */
    if (!remote->has_transport_failed &&
        !plan_results_check(&step->plan, results, remote->config.drawable_tokens, error))
        return false;
    memmove(remote->steps, remote->steps + 1, --remote->step_count * sizeof *remote->steps);
    channel_send(remote->config.to_coordinator,
                 (struct message){MESSAGE_STEP_DONE, remote->epoch, .step_done = done});
    return true;
}

static bool transport_failure_handle(struct remote_rank *remote, const struct frame *frame,
                                     struct error *error)
{
    if (remote->has_transport_failed)
        return frame_reject(frame, error);
    if (!transport_failure_read(frame, &remote->transport_failure, error))
        return false;
    remote->has_transport_failed = true;
    name_prepend(remote, &remote->transport_failure);
    channel_send(remote->config.to_coordinator,
                 (struct message){MESSAGE_TRANSPORT_FAILED, remote->epoch,
                                  .transport_failed = {&remote->transport_failure}});
    return true;
}

bool remote_rank_handle(struct remote_rank *remote, const struct frame *frame,
                        const struct log *log, struct error *error)
{
    bool is_stale = frame->header.tag != remote->epoch;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return frame_read(frame, &remote->loading, sizeof remote->loading, error);
    case FRAME_PREPARED:
        return is_stale || prepared_handle(remote, frame, error);
    case FRAME_STEP_DONE:
        return is_stale || results_handle(remote, frame, error);
    case FRAME_TRANSPORT_FAILED:
        return is_stale || transport_failure_handle(remote, frame, error);
    case FRAME_LOG:
        text_frame_read(frame, error);
        log_write(log, MIN(frame->header.tag, TROUPE_LOG_DEBUG), "%s: %s", remote->name,
                  error->message);
        return true;
    case FRAME_CLOSE:
        text_frame_read(frame, error);
        /* The host program did not ask for this rank to stop, so it must see a failure. */
        if (error->status == TROUPE_OK || error->status == TROUPE_CANCELLED)
            error->status = TROUPE_DEVICE;
        return false;
    default:
        return frame_reject(frame, error);
    }
}
