/* The child checks each frame in full, so here a frame's size is all that is. */
#include "actors/remote/worker/worker_supervisor.h"

#include "actors/remote/wire/heartbeat.h"
#include "actors/remote/wire/plan_frame.h"

#define PROGRESS_NS (250 * NS_PER_MS)

struct escort {
    const struct escort_config *config;
    struct watch watch;
    struct pulse leader_pulse;
    uint64_t progress_due_ns;
    enum parting parting;
    struct limits limits;

    struct child child;
    struct link link; /* the child's */
    struct pulse pulse;
    struct heartbeat loading;
    bool is_trying_nccl;
    bool is_starting;
    bool has_started;
};

static void frame_pass(struct link *link, const struct frame *frame)
{
    link_post(link, frame->header.kind, frame->header.tag, frame->bytes, frame->header.size);
}

static bool escort_leave(struct escort *escort, enum parting parting, const struct error *error)
{
    escort->parting = parting;
    farewell_post(escort->config->leader, error);
    return false;
}

static bool leader_frame_hear(void *context, const struct frame *frame, struct error *error)
{
    struct escort *escort = context;
    if (frame->header.kind == FRAME_FAREWELL) {
        farewell_read(frame, error);
        escort->parting = error->status == TROUPE_OK ? PARTING_DONE : PARTING_FAILED;
        return false;
    }
    struct order order;
    if (frame->header.kind == FRAME_PREPARE) {
        if (!frame_read(frame, &order, sizeof order, error))
            return false;
        escort->is_trying_nccl = order.phase == PHASE_CONNECT &&
                                 escort->config->welcome.terms.transport != TRANSPORT_HOST;
        escort->is_starting = order.phase == PHASE_START;
        escort->limits.swap_blocks = order.pool.swap_blocks; /* which bounds a plan */
    }
    if (frame->header.kind != FRAME_HEARTBEAT)
        frame_pass(&escort->link, frame);
    return true;
}

static bool leader_hear(struct escort *escort, struct error *error)
{
    struct link *leader = escort->config->leader;
    if (frames_hear(leader, plan_or_sum_max_bytes(&escort->limits), leader_frame_hear, escort,
                    error) &&
        pulse_keep(&escort->leader_pulse, leader, &escort->watch, escort->loading, error))
        return true;
    if (escort->parting == PARTING_CUT && error->status == TROUPE_NO_MEMORY)
        return escort_leave(escort, PARTING_FAILED, error);
    if (escort->parting == PARTING_CUT)
        farewell_post_to_lost_leader(leader, error);
    return error_wrap(error, "the leader");
}

static bool child_frame_hear(void *context, const struct frame *frame, struct error *error)
{
    struct escort *escort = context;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return frame_read(frame, &escort->loading, sizeof escort->loading, error);
    case FRAME_LOG:
        farewell_read(frame, error);
        log_write(&escort->config->log, MIN(frame->header.tag, TROUPE_LOG_DEBUG), "%s",
                  error->message);
        return true;
    case FRAME_FAREWELL:
        farewell_read(frame, error);
        return false;
    default:
        escort->has_started |= escort->is_starting && frame->header.kind == FRAME_PREPARED;
        frame_pass(escort->config->leader, frame);
        return true;
    }
}

/* A child that has worked is worth starting again. One that never did would only fail again,
 * unless it is with another transport. */
static bool child_hear(struct escort *escort, struct error *error)
{
    size_t max_bytes = results_or_part_max_bytes(&escort->limits.step);
    if (frames_hear(&escort->link, max_bytes, child_frame_hear, escort, error) &&
        pulse_keep(&escort->pulse, &escort->link, &escort->watch, (struct heartbeat){0}, error))
        return true;
    helper_ending_explain(&escort->child, &escort->link, error);
    error_prepend(error, "the rank's process");
    bool may_do_better = escort->has_started || escort->is_trying_nccl;
    return escort_leave(escort, may_do_better ? PARTING_CUT : PARTING_FAILED, error);
}

static bool host_ask(struct escort *escort, struct error *error)
{
    const struct progress *progress = &escort->config->progress;
    if (escort->watch.now_ns < escort->progress_due_ns)
        return true;
    escort->progress_due_ns = escort->watch.now_ns + PROGRESS_NS;
    bool is_loading = escort->loading.loaded_bytes < escort->loading.total_bytes;
    struct heartbeat shown = is_loading ? escort->loading : (struct heartbeat){0};
    if (progress->report(progress->context, is_loading ? "loading" : "working", shown.loaded_bytes,
                         shown.total_bytes))
        return true;
    error_format(error, TROUPE_CANCELLED, NULL, "the worker was stopped");
    return escort_leave(escort, PARTING_FAILED, error);
}

static void frames_pass(struct escort *escort, struct error *error)
{
    struct link *leader = escort->config->leader;
    for (;;) {
        watch_wind(&escort->watch, clock_now_ns());
        if (!leader_hear(escort, error) || !child_hear(escort, error) || !host_ask(escort, error))
            return;
        link_flush(leader);
        link_flush(&escort->link);
        struct pollfd descriptors[] = {link_interest(leader), link_interest(&escort->link)};
        uint64_t due_ns = MIN(pulse_due_ns(&escort->leader_pulse), pulse_due_ns(&escort->pulse));
        descriptors_wait(descriptors, COUNT_OF(descriptors),
                         watch_next_turn_ns(&escort->watch, MIN(due_ns, escort->progress_due_ns)));
    }
}

enum parting escort_run(const struct escort_config *config, struct error *error)
{
    const struct welcome *welcome = &config->welcome;
    struct escort escort = {
        .config = config,
        .watch = {.wound_ns = clock_now_ns(), .shortest_ns = welcome->silence_ns},
        .progress_due_ns = config->progress.report ? 0 : CLOCK_NEVER,
        .parting = PARTING_CUT,
        .limits.step = welcome->terms.limits,
    };
    if (!welcome_check(welcome, error) ||
        !helper_start(config->helper, config->device, &escort.child, &escort.link,
                      config->allocator, error)) {
        escort_leave(&escort, PARTING_FAILED, error);
        return escort.parting;
    }
    log_write(&config->log, TROUPE_LOG_DEBUG, "the rank is process %d", (int)escort.child.pid);
    link_post(&escort.link, FRAME_WELCOME, 0, welcome, sizeof *welcome);
    escort.leader_pulse = escort.pulse = pulse_start(welcome->silence_ns, &escort.watch);
    escort.pulse.heard_at_ns += HELPER_START_NS;
    frames_pass(&escort, error);

    link_flush(config->leader);
    child_kill(&escort.child);
    link_close(&escort.link);
    child_await(&escort.child, HELPER_CLOSING_WAIT_MS);
    return escort.parting;
}
