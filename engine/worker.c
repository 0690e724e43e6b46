/* troupe_worker_run: joins a leader, serves it, and joins again if the link is cut. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "actors/remote/worker/dial.h"
#include "actors/remote/worker/worker_supervisor.h"
#include "engine/options.h"
#include "engine/placement.h"
#include "engine/sized.h"
#include "runtime/address.h"
#include "runtime/clock.h"
#include "runtime/float_mode.h"
#include "runtime/host_buffer.h"
#include "runtime/integer.h"

#define RETRY_PAUSE_NS (200 * NS_PER_MS)
/* A leader keeps its port for life, so only something in between could bring it back. */
#define NO_LEADER_TIMEOUT_NS (5 * NS_PER_S)

struct service {
    const troupe_options *options;
    struct placement placement;
    struct model *model;
    struct dial dial;
    struct rank_process rank_process;
    struct worker_supervisor_config config;
    struct link link;
    bool has_joined;
};

static bool service_check(struct service *service, struct error *error)
{
    const troupe_options *options = service->options;
    if (!options->leader)
        return error_invalid(error, "leader", "a worker needs --leader HOST:PORT");
    if (!address_check(options->leader, "leader", error) ||
        !placement_read_devices(&service->placement, options->devices, error))
        return false;
    if (service->placement.device_count > 1)
        return error_invalid(error, "devices",
                             "a worker is one rank. Start one for each of --devices %s",
                             options->devices);
    return placement_check_devices(&service->placement, error);
}

static void service_describe(struct service *service)
{
    const troupe_options *options = service->options;
    service->config = (struct worker_supervisor_config){
        .leader = &service->link,
        .rank_process = &service->rank_process,
        .device = service->placement.devices[0],
        .allocator = options_allocator(options),
        .log = {options->log, options->callback_context},
        .progress = {options->progress, options->callback_context},
    };
    service->dial = (struct dial){
        options->leader, cluster_key_make(options->cluster_key), .join.rank = options->rank,
        .allocator = service->config.allocator, .progress = service->config.progress};
    struct join *join = &service->dial.join;
    gethostname(join->host, sizeof join->host - 1);
    snprintf(join->device, sizeof join->device, "%s", service->config.device);
}

static bool pause_take(const struct service *service, struct error *error)
{
    struct timespec pause = clock_timespec(RETRY_PAUSE_NS);
    nanosleep(&pause, NULL);
    return dial_check_cancel(&service->dial.progress, error);
}

/* Says why it waits, once for each reason in a row. */
static void wait_explain(const struct service *service, const struct error *reason,
                         struct error *said)
{
    if (strcmp(reason->message, said->message) != 0)
        log_write(&service->config.log, TROUPE_LOG_INFO, "%s. Trying again", reason->message);
    *said = *reason;
}

static bool leader_join(struct service *service, struct error *error)
{
    uint64_t timeout_ns = service->has_joined ? service->config.welcome.recovery_ns
                                              : options_timeouts(service->options, true).join_ns;
    uint64_t start_ns = clock_now_ns();
    struct error said = {0};
    for (uint64_t listened_ns = start_ns;;) {
        enum dial_outcome outcome =
            dial_try(&service->dial, &service->link, &service->config.welcome, error);
        /* Once the key has worked, a handshake that fails was more likely damaged. */
        if (outcome == DIAL_WELCOMED || outcome == DIAL_REFUSED ||
            (outcome == DIAL_UNPROVEN && !service->has_joined))
            return outcome == DIAL_WELCOMED;
        uint64_t now_ns = clock_now_ns();
        listened_ns = outcome == DIAL_NO_LEADER ? listened_ns : now_ns;
        bool is_late = now_ns - start_ns >= timeout_ns;
        if (service->has_joined && (is_late || now_ns - listened_ns >= NO_LEADER_TIMEOUT_NS)) {
            error->status = TROUPE_DEVICE;
            return error_wrap(error, "the leader is lost");
        }
        if (is_late) {
            error->status = TROUPE_TIMEOUT;
            return error_wrap(error, "no leader took this worker within --join-timeout, %g s",
                              (double)timeout_ns / NS_PER_S);
        }
        wait_explain(service, error, &said);
        if (!pause_take(service, error))
            return false;
    }
}

static enum worker_exit leader_serve(struct service *service, struct error *error)
{
    const troupe_options *options = service->options;
    struct worker_supervisor_config *config = &service->config;
    if (!leader_join(service, error))
        return WORKER_FAILED;
    service->has_joined = true;
    struct rank_config *rank_config = &config->welcome.rank_config;
    log_write(&config->log, TROUPE_LOG_INFO, "joined %s as rank %u of %u", options->leader,
              config->welcome.rank, config->welcome.all_ranks);
    /* What belongs to this machine is this worker's to say. */
    config->welcome.interface = address_interface(service->link.fd);
    rank_config->threads = options->threads ? options->threads : rank_config->threads;
    if (options->memory_fraction > 0)
        rank_config->memory_fraction = options->memory_fraction;

    enum worker_exit exit_reason = worker_supervisor_run(config, error);
    link_close(&service->link);
    return exit_reason;
}

/* The model stays open, so that each child gets the same files. */
static bool model_identify(struct service *service, struct error *error)
{
    const troupe_options *options = service->options;
    service->model =
        model_open(options->model, options->random_weights, service->config.allocator, error);
    enum dtype dtype;
    return service->model &&
           identity_make(&service->dial.join.identity, service->model,
                         options_dtype(options, &dtype) ? dtype_name(dtype) : NULL, error) &&
           rank_process_init(&service->rank_process, service->model, options->model,
                             options->random_weights, error);
}

static bool service_run(struct service *service, struct error *error)
{
    service_describe(service);
    if (!model_identify(service, error))
        return false;
    enum worker_exit exit_reason;
    while ((exit_reason = leader_serve(service, error)) == WORKER_DISCONNECTED)
        log_write(&service->config.log, TROUPE_LOG_WARNING, "%.*s. Joining again",
                  error_sentence_size(error), error->message);
    return exit_reason == WORKER_DONE;
}

troupe_status troupe_worker_run(const troupe_options *options, troupe_error **error)
{
    struct error cause;
    troupe_options read;
    struct service service = {.options = &read};
    fenv_t mode = float_mode_enter();
    bool served = sized_read_options(&read, options, &cause) && options_check(&read, &cause) &&
                  service_check(&service, &cause) && service_run(&service, &cause);
    model_close(service.model);
    float_mode_leave(&mode);
    return outcome_report(served, &cause, options_allocator(&read), error);
}
