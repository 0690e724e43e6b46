/* The link's side of a rank. */
#include "actors/link/worker.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "actors/executor.h"
#include "actors/link/plan_frame.h"
#include "actors/link/pulse.h"
#include "actors/link/relay.h"
#include "runtime/stage.h"

#define PROGRESS_NS (250 * NS_PER_MS)

enum {
    LOG_LINES = 32, /* more at once than this are dropped */
};

struct log_line {
    troupe_log_level level;
    char text[ERROR_MESSAGE_BYTES / 2];
};

RING_DEFINE(log_line)

struct worker {
    struct arena arena; /* holds the worker too */
    struct worker_config config;
    struct doorbell doorbell;
    int event_fd;
    struct watch watch;
    struct pulse pulse;
    uint64_t progress_due_ns;
    enum parting parting;

    struct stage stage;
    struct executor executor;
    struct edge to_executor;
    struct edge from_executor;
    struct rank rank;
    struct relay relay;
    struct log_line_ring log_lines;
    _Atomic uint64_t loaded_bytes;
    _Atomic uint64_t bytes_to_load;
    atomic_bool is_closing;

    uint32_t vocabulary;
    struct limits limits; /* whole once it has been told to start */
    struct pool_size pool;
    bool is_started; /* in this epoch */
    struct step *steps[DEVICE_STEPS_IN_FLIGHT];
    uint64_t steps_sent;
    uint64_t steps_done;
};

/* ---- On the executor's thread, or the device's ---- */

static const struct rank_report *rank_run(void *context, enum phase phase, struct pool_size pool,
                                          struct error *error)
{
    struct worker *worker = context;
    const struct rank_report *report = rank_prepare(&worker->rank, phase, pool, error);
    worker->executor.device = worker->rank.device;
    return report;
}

static bool loading_note(void *context, const char *phase, uint64_t done, uint64_t total)
{
    (void)phase;
    struct worker *worker = context;
    worker->loaded_bytes = done;
    worker->bytes_to_load = total;
    return !worker->is_closing;
}

static void log_queue(void *context, troupe_log_level level, const char *message)
{
    struct worker *worker = context;
    struct log_line line = {.level = level};
    snprintf(line.text, sizeof line.text, "%s", message);
    log_line_ring_put_shared(&worker->log_lines, line);
    doorbell_ring(&worker->doorbell);
}

/* ---- From the leader ---- */

static bool steps_make(struct worker *worker, struct pool_size pool, struct error *error)
{
    worker->pool = pool;
    worker->limits.kv_blocks = pool.kv_blocks;
    worker->limits.swap_blocks = pool.swap_blocks;
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT; i++) {
        worker->steps[i] = step_new(&worker->limits, worker->config.allocator);
        if (!worker->steps[i])
            return error_no_memory(error);
    }
    return true;
}

static bool order_hear(struct worker *worker, const struct frame *frame, struct error *error)
{
    struct order order;
    if (!frame_read(frame, &order, sizeof order, error))
        return false;
    if (order.phase >= PHASES || edge_depth(&worker->to_executor) == EXECUTOR_MAIL)
        return frame_refuse(frame, error);
    if (order.phase == PHASE_OPEN)
        relay_disconnect(&worker->relay);
    if (order.phase == PHASE_CONNECT)
        relay_connect(&worker->relay, frame->header.tag);
    if (order.phase == PHASE_START && !worker->steps[0] && !steps_make(worker, order.pool, error))
        return false;
    edge_send(&worker->to_executor,
              (struct message){MESSAGE_PREPARE, order.phase, .pool = &worker->pool,
                               .epoch = frame->header.tag});
    return true;
}

static bool step_hear(struct worker *worker, const struct frame *frame, struct error *error)
{
    if (!worker->is_started || worker->steps_sent - worker->steps_done == DEVICE_STEPS_IN_FLIGHT)
        return frame_refuse(frame, error);
    struct step *step = worker->steps[worker->steps_sent % DEVICE_STEPS_IN_FLIGHT];
    if (!plan_read(frame, &worker->limits, worker->vocabulary, &step->plan, error))
        return false;
    step->number = worker->steps_sent++;
    /* A device fills only what was asked for, and the rest would cross the link as it lay. */
    memset(step->results, 0, step->plan.sample_count * sizeof *step->results);
    edge_send(&worker->to_executor,
              (struct message){MESSAGE_STEP, .step = step, .epoch = frame->header.tag});
    return true;
}

static bool frame_hear(void *context, const struct frame *frame, struct error *error)
{
    struct worker *worker = context;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return true;
    case FRAME_PREPARE:
        return order_hear(worker, frame, error);
    case FRAME_STEP:
        return step_hear(worker, frame, error);
    case FRAME_SUM:
        return relay_hear(&worker->relay, frame, error);
    case FRAME_FAREWELL:
        farewell_read(frame, error);
        worker->parting = error->status == TROUPE_OK ? PARTING_DONE : PARTING_FAILED;
        return false;
    default:
        return frame_refuse(frame, error);
    }
}

static bool worker_fail(struct worker *worker, const struct error *error)
{
    worker->parting = PARTING_FAILED;
    farewell_post(worker->config.link, error);
    return false;
}

static bool leader_hear(struct worker *worker, struct error *error)
{
    struct link *link = worker->config.link;
    size_t max_bytes = MAX(plan_max_bytes(&worker->limits), FRAME_SUM_VALUES * sizeof(float));
    struct heartbeat heartbeat = {worker->loaded_bytes, worker->bytes_to_load};
    if (frames_hear(link, max_bytes, frame_hear, worker, error) &&
        pulse_keep(&worker->pulse, link, &worker->watch, heartbeat, error))
        return true;
    if (error->status == TROUPE_NO_MEMORY && worker->parting == PARTING_CUT)
        return worker_fail(worker, error);
    error_prepend(error, "the leader");
    /* A leader that was only stopped will wake, and would otherwise blame this rank. */
    if (worker->parting == PARTING_CUT) {
        struct error reason = *error;
        error_prepend(&reason, "it left");
        farewell_post(link, &reason);
    }
    return false;
}

/* ---- To the leader ---- */

static bool executor_hear(struct worker *worker, struct error *error)
{
    struct link *link = worker->config.link;
    for (struct log_line line; log_line_ring_take_shared(&worker->log_lines, &line);)
        link_post(link, FRAME_LOG, line.level, line.text, strlen(line.text));
    for (struct message message; edge_receive(&worker->from_executor, &message);) {
        if (message.kind == MESSAGE_RANK_FAILED) {
            *error = *message.error;
            return worker_fail(worker, error);
        }
        if (message.kind == MESSAGE_STEP_DONE) {
            worker->steps_done++;
            link_post(link, FRAME_STEP_DONE, message.epoch, message.step->results,
                      message.step->plan.sample_count * sizeof *message.step->results);
        } else {
            struct prepared answer = {message.number, *message.report};
            worker->is_started = message.number == PHASE_START;
            link_post(link, FRAME_PREPARED, message.epoch, &answer, sizeof answer);
        }
    }
    return true;
}

/* A child has no host to ask, and so sleeps between heartbeats. */
static bool host_ask(struct worker *worker, struct error *error)
{
    const struct progress *progress = &worker->config.progress;
    if (worker->watch.now_ns < worker->progress_due_ns)
        return true;
    worker->progress_due_ns = worker->watch.now_ns + PROGRESS_NS;
    uint64_t done = worker->loaded_bytes;
    uint64_t total = worker->bytes_to_load;
    bool is_loading = done < total;
    if (progress->report(progress->context, is_loading ? "loading" : "working",
                         is_loading ? done : 0, is_loading ? total : 0))
        return true;
    error_format(error, TROUPE_CANCELLED, NULL, "the worker was stopped");
    return worker_fail(worker, error);
}

enum parting worker_serve(struct worker *worker, struct error *error)
{
    struct link *link = worker->config.link;
    for (;;) {
        watch_wind(&worker->watch, clock_now_ns());
        bool goes_on =
            leader_hear(worker, error) && executor_hear(worker, error) && host_ask(worker, error);
        if (goes_on)
            relay_send(&worker->relay, link);
        link_flush(link);
        if (!goes_on)
            return worker->parting;

        struct pollfd descriptors[] = {{worker->event_fd, POLLIN, 0}, link_interest(link)};
        uint64_t due_ns = MIN(pulse_due_ns(&worker->pulse), worker->progress_due_ns);
        descriptors_wait(descriptors, 2, watch_next_turn_ns(&worker->watch, due_ns));
        if (descriptors[0].revents)
            eventfd_read(worker->event_fd, &(eventfd_t){0});
    }
}

/* ---- Opening and closing ---- */

static bool welcome_check(const struct welcome *welcome, const struct model_config *model,
                          struct error *error)
{
    const struct rank_terms *terms = &welcome->terms;
    return (welcome->rank < terms->ranks && terms->ranks <= GROUP_MAX_RANKS &&
            terms->dtype <= DTYPE_LAST && terms->drawable_tokens - 1 < model->shape.vocabulary &&
            terms->limits.max_context > 0 && welcome->silence_ns > 0 &&
            limits_are_sound(&terms->limits)) ||
           error_set(error, TROUPE_CORRUPT, "the leader's terms are out of bounds");
}

static bool worker_wire(struct worker *worker)
{
    const struct worker_config *config = &worker->config;
    worker->doorbell.event_fd = &worker->event_fd;
    worker->to_executor.doorbell = &worker->stage.doorbell;
    worker->from_executor.doorbell = &worker->doorbell;
    worker->executor = (struct executor){&worker->to_executor, &worker->from_executor,
                                         .preparer = {rank_run, worker}};
    worker->stage.name = "executor";
    stage_add(&worker->stage, (struct actor){executor_step, &worker->executor});
    worker->rank = (struct rank){
        .terms = config->welcome.terms,
        .number = config->welcome.rank,
        .device_name = config->device,
        .model = config->model,
        .allocator = config->allocator,
        .log = config->logs_to_leader ? (struct log){log_queue, worker} : config->log,
        .progress = {loading_note, worker},
        .collective = relay_collective(&worker->relay),
        .doorbell = &worker->stage.doorbell,
    };
    frame_text_clean(worker->rank.terms.kernels, sizeof worker->rank.terms.kernels);
    return message_ring_init(&worker->to_executor.ring, &worker->arena, EXECUTOR_MAIL) &&
           message_ring_init(&worker->from_executor.ring, &worker->arena, 2 * EXECUTOR_MAIL) &&
           log_line_ring_init(&worker->log_lines, &worker->arena, LOG_LINES) &&
           relay_init(&worker->relay, &worker->arena, &worker->doorbell);
}

static bool worker_start(struct worker *worker, struct error *error)
{
    worker->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (worker->event_fd < 0)
        return error_errno(error, errno, "making an eventfd");
    return welcome_check(&worker->config.welcome, model_config(worker->config.model), error) &&
           (worker_wire(worker) || error_no_memory(error)) && stage_start(&worker->stage, error);
}

struct worker *worker_open(const struct worker_config *config, struct error *error)
{
    struct arena arena = {.allocator = config->allocator};
    struct worker *worker = arena_new(&arena, 1, sizeof *worker);
    if (!worker) {
        (void)error_no_memory(error);
        return NULL;
    }
    worker->arena = arena;
    worker->config = *config;
    worker->watch =
        (struct watch){.wound_ns = clock_now_ns(), .shortest_ns = config->welcome.silence_ns};
    worker->pulse = pulse_start(config->welcome.silence_ns, &worker->watch);
    worker->progress_due_ns = config->progress.report ? 0 : CLOCK_NEVER;
    worker->parting = PARTING_CUT;
    worker->vocabulary = model_config(config->model)->shape.vocabulary;
    worker->limits = (struct limits){config->welcome.terms.limits, .ranks = 1};
    if (worker_start(worker, error))
        return worker;
    worker_close(worker);
    return NULL;
}

void worker_close(struct worker *worker)
{
    worker->is_closing = true;
    relay_close(&worker->relay);
    stage_stop(&worker->stage);
    rank_close(&worker->rank);
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT; i++)
        step_free(worker->steps[i], worker->config.allocator);
    if (worker->event_fd >= 0)
        close(worker->event_fd);
    arena_free(&worker->arena);
}
