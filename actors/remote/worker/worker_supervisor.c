/* The child checks each frame in full, so here a frame's size is all that is. */
#include "actors/remote/worker/worker_supervisor.h"

#include "actors/remote/wire/heartbeat.h"
#include "actors/remote/wire/plan_frame.h"

#define PROGRESS_NS (250 * NS_PER_MS)

struct worker_supervisor {
    const struct worker_supervisor_config *config;
    struct watch watch;
    struct heartbeat leader_heartbeat;
    uint64_t progress_due_ns;
    enum parting parting;
    struct limits limits;

    struct child child;
    struct link link; /* the child's */
    struct heartbeat heartbeat;
    struct load_progress loading;
    bool is_trying_nccl;
    bool is_starting;
    bool has_started;
};

static void frame_pass(struct link *link, const struct frame *frame)
{
    link_post(link, frame->header.kind, frame->header.tag, frame->bytes, frame->header.size);
}

static bool worker_supervisor_leave(struct worker_supervisor *worker_supervisor,
                                    enum parting parting, const struct error *error)
{
    worker_supervisor->parting = parting;
    farewell_post(worker_supervisor->config->leader, error);
    return false;
}

static bool leader_frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct worker_supervisor *worker_supervisor = context;
    if (frame->header.kind == FRAME_FAREWELL) {
        farewell_read(frame, error);
        worker_supervisor->parting = error->status == TROUPE_OK ? PARTING_DONE : PARTING_FAILED;
        return false;
    }
    struct order order;
    if (frame->header.kind == FRAME_PREPARE) {
        if (!frame_read(frame, &order, sizeof order, error))
            return false;
        worker_supervisor->is_trying_nccl =
            order.phase == PHASE_CONNECT &&
            worker_supervisor->config->welcome.rank_config.transport != TRANSPORT_HOST;
        worker_supervisor->is_starting = order.phase == PHASE_START;
        worker_supervisor->limits.swap_blocks = order.pool.swap_blocks; /* which bounds a plan */
    }
    if (frame->header.kind != FRAME_HEARTBEAT)
        frame_pass(&worker_supervisor->link, frame);
    return true;
}

static bool leader_handle(struct worker_supervisor *worker_supervisor, struct error *error)
{
    struct link *leader = worker_supervisor->config->leader;
    if (frames_handle(leader, plan_or_all_reduce_max_bytes(&worker_supervisor->limits),
                      leader_frame_handle, worker_supervisor, error) &&
        heartbeat_keep(&worker_supervisor->leader_heartbeat, leader, &worker_supervisor->watch,
                       worker_supervisor->loading, error))
        return true;
    if (worker_supervisor->parting == PARTING_CUT && error->status == TROUPE_NO_MEMORY)
        return worker_supervisor_leave(worker_supervisor, PARTING_FAILED, error);
    if (worker_supervisor->parting == PARTING_CUT)
        farewell_post_to_lost_leader(leader, error);
    return error_wrap(error, "the leader");
}

static bool child_frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct worker_supervisor *worker_supervisor = context;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return frame_read(frame, &worker_supervisor->loading, sizeof worker_supervisor->loading,
                          error);
    case FRAME_LOG:
        farewell_read(frame, error);
        log_write(&worker_supervisor->config->log, MIN(frame->header.tag, TROUPE_LOG_DEBUG), "%s",
                  error->message);
        return true;
    case FRAME_FAREWELL:
        farewell_read(frame, error);
        return false;
    default:
        worker_supervisor->has_started |=
            worker_supervisor->is_starting && frame->header.kind == FRAME_PREPARED;
        frame_pass(worker_supervisor->config->leader, frame);
        return true;
    }
}

/* A child that has worked is worth starting again. One that never did would only fail again,
 * unless it is with another transport. */
static bool child_handle(struct worker_supervisor *worker_supervisor, struct error *error)
{
    size_t max_bytes = results_or_part_max_bytes(&worker_supervisor->limits.step);
    if (frames_handle(&worker_supervisor->link, max_bytes, child_frame_handle, worker_supervisor,
                      error) &&
        heartbeat_keep(&worker_supervisor->heartbeat, &worker_supervisor->link,
                       &worker_supervisor->watch, (struct load_progress){0}, error))
        return true;
    rank_process_ending_explain(&worker_supervisor->child, &worker_supervisor->link, error);
    error_prepend(error, "the rank's process");
    bool may_do_better = worker_supervisor->has_started || worker_supervisor->is_trying_nccl;
    return worker_supervisor_leave(worker_supervisor, may_do_better ? PARTING_CUT : PARTING_FAILED,
                                   error);
}

static bool host_ask(struct worker_supervisor *worker_supervisor, struct error *error)
{
    const struct progress *progress = &worker_supervisor->config->progress;
    if (worker_supervisor->watch.now_ns < worker_supervisor->progress_due_ns)
        return true;
    worker_supervisor->progress_due_ns = worker_supervisor->watch.now_ns + PROGRESS_NS;
    bool is_loading =
        worker_supervisor->loading.loaded_bytes < worker_supervisor->loading.total_bytes;
    struct load_progress shown =
        is_loading ? worker_supervisor->loading : (struct load_progress){0};
    if (progress->report(progress->context, is_loading ? "loading" : "working", shown.loaded_bytes,
                         shown.total_bytes))
        return true;
    error_format(error, TROUPE_CANCELLED, NULL, "the worker was stopped");
    return worker_supervisor_leave(worker_supervisor, PARTING_FAILED, error);
}

static void frames_pass(struct worker_supervisor *worker_supervisor, struct error *error)
{
    struct link *leader = worker_supervisor->config->leader;
    for (;;) {
        watch_wind(&worker_supervisor->watch, clock_now_ns());
        if (!leader_handle(worker_supervisor, error) || !child_handle(worker_supervisor, error) ||
            !host_ask(worker_supervisor, error))
            return;
        link_flush(leader);
        link_flush(&worker_supervisor->link);
        struct pollfd descriptors[] = {link_pollfd(leader), link_pollfd(&worker_supervisor->link)};
        uint64_t due_ns = MIN(heartbeat_due_ns(&worker_supervisor->leader_heartbeat),
                              heartbeat_due_ns(&worker_supervisor->heartbeat));
        descriptors_wait(descriptors, COUNT_OF(descriptors),
                         watch_next_turn_ns(&worker_supervisor->watch,
                                            MIN(due_ns, worker_supervisor->progress_due_ns)));
    }
}

enum parting worker_supervisor_run(const struct worker_supervisor_config *config,
                                   struct error *error)
{
    const struct welcome *welcome = &config->welcome;
    struct worker_supervisor worker_supervisor = {
        .config = config,
        .watch = {.wound_ns = clock_now_ns(), .shortest_ns = welcome->silence_ns},
        .progress_due_ns = config->progress.report ? 0 : CLOCK_NEVER,
        .parting = PARTING_CUT,
        .limits.step = welcome->rank_config.limits,
    };
    if (!welcome_check(welcome, error) ||
        !rank_process_start(config->rank_process, config->device, &worker_supervisor.child,
                            &worker_supervisor.link, config->allocator, error)) {
        worker_supervisor_leave(&worker_supervisor, PARTING_FAILED, error);
        return worker_supervisor.parting;
    }
    log_write(&config->log, TROUPE_LOG_DEBUG, "the rank is process %d",
              (int)worker_supervisor.child.pid);
    link_post(&worker_supervisor.link, FRAME_WELCOME, 0, welcome, sizeof *welcome);
    worker_supervisor.leader_heartbeat = worker_supervisor.heartbeat =
        heartbeat_start(welcome->silence_ns, &worker_supervisor.watch);
    worker_supervisor.heartbeat.heard_at_ns += RANK_PROCESS_START_NS;
    frames_pass(&worker_supervisor, error);

    link_flush(config->leader);
    child_kill(&worker_supervisor.child);
    link_close(&worker_supervisor.link);
    child_await(&worker_supervisor.child, RANK_PROCESS_CLOSING_WAIT_MS);
    return worker_supervisor.parting;
}
