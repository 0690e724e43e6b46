/* Turns the leader's frames into messages for the executor, and its replies into frames. */
#include "actors/remote/troupe_rank/service.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "actors/executor/executor.h"
#include "actors/remote/troupe_rank/environment.h"
#include "actors/remote/troupe_rank/host_reduce_client.h"
#include "actors/remote/wire/heartbeat.h"
#include "actors/remote/wire/plan_frame.h"
#include "runtime/actor_thread.h"
#include "runtime/allocator.h"

enum {
    LOG_LINES = 32, /* more at once than this are dropped */
};

struct log_line {
    troupe_log_level level;
    char text[ERROR_MESSAGE_BYTES / 2];
};

RING_DEFINE(log_line)

struct service {
    struct arena arena; /* holds the service too */
    struct link *link;
    struct welcome welcome;
    struct doorbell doorbell;
    int event_fd;
    struct timeout_clock clock;
    struct heartbeat heartbeat;
    bool is_done;
    bool has_set_environment;

    struct actor_thread thread;
    struct executor executor;
    struct channel to_executor;
    struct channel from_executor;
    struct rank rank;
    struct host_reduce_client reduce_client;
    struct log_line_ring log_lines;
    _Atomic uint64_t loaded_bytes;
    _Atomic uint64_t total_load_bytes;

    uint32_t vocabulary;
    struct limits limits; /* complete from PHASE_WARM_UP */
    bool is_warmed_up;    /* the last phase that the executor reported was PHASE_WARM_UP */
    struct step *steps[DEVICE_STEPS_IN_FLIGHT];
    uint64_t steps_sent;
    uint64_t steps_done;
};

/* ---- On the executor's thread, or the device's ---- */

static const struct rank_report *phase_run(void *context, struct prepare_payload prepare,
                                           struct device **device, struct error *error)
{
    struct rank *rank = context;
    const struct rank_report *report = rank_prepare(rank, prepare.phase, prepare.pool, error);
    *device = rank->device;
    return report;
}

static bool loading_note(void *context, const char *phase, uint64_t done, uint64_t total)
{
    (void)phase;
    struct service *service = context;
    service->loaded_bytes = done;
    service->total_load_bytes = total;
    return true;
}

static void log_queue(void *context, troupe_log_level level, const char *message)
{
    struct service *service = context;
    struct log_line line = {.level = level};
    snprintf(line.text, sizeof line.text, "%s", message);
    log_line_ring_put_shared(&service->log_lines, line);
    doorbell_ring(&service->doorbell);
}

/* ---- From the leader ---- */

static bool steps_make(struct service *service, struct pool_size pool, struct error *error)
{
    service->limits.kv_blocks = pool.kv_blocks;
    service->limits.swap_blocks = pool.swap_blocks;
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT; i++) {
        service->steps[i] = step_new(&service->limits, &allocator_system);
        if (!service->steps[i])
            return error_no_memory(error);
    }
    return true;
}

static bool prepare_handle(struct service *service, const struct frame *frame, struct error *error)
{
    struct prepare_frame prepare;
    if (!frame_read(frame, &prepare, sizeof prepare, error))
        return false;
    if (prepare.phase >= PHASES || channel_depth(&service->to_executor) == EXECUTOR_MAX_MESSAGES)
        return frame_reject(frame, error);
    if (prepare.phase == PHASE_OPEN)
        reduce_client_disconnect(&service->reduce_client);
    if (prepare.phase == PHASE_CONNECT) {
        if (!service->has_set_environment)
            environment_prepare(&service->welcome, &prepare.hints);
        service->has_set_environment = true;
        reduce_client_connect(&service->reduce_client, frame->header.tag);
    }
    if (prepare.phase == PHASE_WARM_UP && !service->steps[0] &&
        !steps_make(service, prepare.pool, error))
        return false;
    struct pool_size pool = {service->limits.kv_blocks, service->limits.swap_blocks};
    channel_send(&service->to_executor, (struct message){MESSAGE_PREPARE, frame->header.tag,
                                                         .prepare = {prepare.phase, pool}});
    return true;
}

static bool step_handle(struct service *service, const struct frame *frame, struct error *error)
{
    if (!service->is_warmed_up ||
        service->steps_sent - service->steps_done == DEVICE_STEPS_IN_FLIGHT)
        return frame_reject(frame, error);
    struct step *step = service->steps[service->steps_sent % DEVICE_STEPS_IN_FLIGHT];
    if (!plan_read(frame, &service->limits, service->vocabulary, &step->plan, error))
        return false;
    step->number = service->steps_sent++;
    /* A device fills only the fields that were asked for. The rest must not leak onto the link. */
    memset(step->results, 0, step->plan.sample_count * sizeof *step->results);
    channel_send(&service->to_executor,
                 (struct message){MESSAGE_STEP, frame->header.tag, .step = {step}});
    return true;
}

static bool frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct service *service = context;
    switch (frame->header.kind) {
    case FRAME_HEARTBEAT:
        return true;
    case FRAME_PREPARE:
        return prepare_handle(service, frame, error);
    case FRAME_STEP:
        return step_handle(service, frame, error);
    case FRAME_ALL_REDUCE:
        return reduce_client_handle(&service->reduce_client, frame, error);
    case FRAME_CLOSE:
        text_frame_read(frame, error);
        service->is_done = error->status == TROUPE_OK;
        return false;
    default:
        return frame_reject(frame, error);
    }
}

static bool leader_handle(struct service *service)
{
    struct link *link = service->link;
    struct load_progress progress = {service->loaded_bytes, service->total_load_bytes};
    struct error error;
    if (frames_handle(link, leader_frame_max_bytes(&service->limits), frame_handle, service,
                      &error) &&
        heartbeat_exchange(&service->heartbeat, link, &service->clock, progress, &error))
        return true;
    if (error.status == TROUPE_NO_MEMORY)
        close_frame_post(link, &error);
    else
        close_frame_post_to_lost_leader(link, &error);
    return false;
}

/* ---- To the leader ---- */

static bool executor_handle(struct service *service)
{
    struct link *link = service->link;
    for (struct log_line line; log_line_ring_take_shared(&service->log_lines, &line);)
        link_post(link, FRAME_LOG, line.level, line.text, strlen(line.text));
    for (struct message message; channel_receive(&service->from_executor, &message);) {
        reduce_client_send(&service->reduce_client, link);
        if (message.kind == MESSAGE_RANK_FAILED) {
            close_frame_post(link, message.rank_failed.error);
            return false;
        }
        if (message.kind == MESSAGE_STEP_DONE) {
            const struct step *step = message.step_done.step;
            service->steps_done++;
            struct iovec parts[] = {
                {step->results, step->plan.sample_count * sizeof *step->results},
                {&message.step_done.experts_read, sizeof message.step_done.experts_read}};
            link_post_parts(link, FRAME_STEP_DONE, message.epoch, parts, COUNT_OF(parts));
        } else {
            struct prepared_frame prepared = {message.prepared.phase, *message.prepared.report};
            service->is_warmed_up = message.prepared.phase == PHASE_WARM_UP;
            link_post(link, FRAME_PREPARED, message.epoch, &prepared, sizeof prepared);
        }
    }
    return true;
}

static void link_serve(struct service *service)
{
    for (;;) {
        timeout_clock_update(&service->clock, clock_now_ns());
        if (!leader_handle(service) || !executor_handle(service))
            return;
        reduce_client_send(&service->reduce_client, service->link);
        link_flush(service->link);
        struct pollfd descriptors[] = {{service->event_fd, POLLIN, 0}, link_pollfd(service->link)};
        descriptors_wait(
            descriptors, COUNT_OF(descriptors),
            timeout_clock_next_wake_ns(&service->clock, heartbeat_due_ns(&service->heartbeat)));
        if (descriptors[0].revents)
            eventfd_read(service->event_fd, &(eventfd_t){0});
    }
}

/* ---- Starting ---- */

static bool service_wire(struct service *service, const char *device, struct model *model)
{
    const struct welcome *welcome = &service->welcome;
    service->doorbell.event_fd = &service->event_fd;
    service->to_executor.doorbell = &service->thread.doorbell;
    service->from_executor.doorbell = &service->doorbell;
    struct executor_config config = {
        .from_coordinator = &service->to_executor,
        .to_coordinator = &service->from_executor,
        .prepare = phase_run,
        .prepare_context = &service->rank,
    };
    executor_init(&service->executor, config, NULL);
    service->thread.name = "executor";
    actor_thread_add(&service->thread, (struct actor){executor_run_once, &service->executor});
    service->rank =
        (struct rank){.setup = {
                          .config = welcome->rank_config,
                          .tp_rank = welcome->global_rank % welcome->rank_config.ranks,
                          .device_name = device,
                          .model = model,
                          .allocator = &allocator_system,
                          .log = {log_queue, service},
                          .progress = {loading_note, service},
                          .collective = reduce_client_collective(&service->reduce_client),
                          .doorbell = &service->thread.doorbell,
                          .has_own_process = true,
                      }};
    frame_text_clean(service->rank.setup.config.kernels, sizeof service->rank.setup.config.kernels);
    struct arena *arena = &service->arena;
    return message_ring_init(&service->to_executor.ring, arena, EXECUTOR_MAX_MESSAGES) &&
           message_ring_init(&service->from_executor.ring, arena, 2 * EXECUTOR_MAX_MESSAGES) &&
           log_line_ring_init(&service->log_lines, arena, LOG_LINES) &&
           reduce_client_init(&service->reduce_client, arena, &service->doorbell);
}

static bool service_start(struct service *service, const char *device, struct model *model,
                          struct error *error)
{
    service->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (service->event_fd < 0)
        return error_errno(error, errno, "making an eventfd");
    if (service->welcome.rank_config.drawable_tokens > service->vocabulary)
        return error_set(error, TROUPE_CORRUPT,
                         "the leader would draw tokens that the model lacks");
    if (service->limits.device.mask_words != divide_up(service->vocabulary, 32))
        return error_set(error, TROUPE_CORRUPT, "the leader's masks do not fit the model");
    return welcome_check(&service->welcome, error) &&
           (service_wire(service, device, model) || error_no_memory(error)) &&
           actor_thread_start(&service->thread, error);
}

bool service_run(struct link *link, const struct welcome *welcome, const char *device,
                 struct model *model)
{
    struct arena arena = {.allocator = &allocator_system};
    struct service *service = arena_new(&arena, 1, sizeof *service);
    if (!service) {
        close_frame_post(link, &error_out_of_memory);
        return false;
    }
    service->arena = arena;
    service->link = link;
    service->welcome = *welcome;
    service->clock = (struct timeout_clock){.real_ns = clock_now_ns(),
                                            .shortest_timeout_ns = welcome->silence_ns};
    service->heartbeat = heartbeat_start(welcome->silence_ns, &service->clock);
    service->vocabulary = model_config(model)->shape.vocabulary;
    service->limits = (struct limits){welcome->rank_config.limits, .ranks = 1};
    struct error error;
    if (service_start(service, device, model, &error))
        link_serve(service);
    else
        close_frame_post(link, &error);
    return service->is_done;
}
