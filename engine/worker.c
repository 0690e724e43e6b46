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
/* A leader keeps its port open for life, so a closed port is final unless a proxy is restarting. */
#define NO_LEADER_TIMEOUT_NS (5 * NS_PER_S)

struct worker {
    const troupe_options *options;
    struct placement placement;
    struct model *model;
    struct dial dial;
    struct rank_process rank_process;
    struct worker_supervisor_config config;
    struct link link;
    bool has_joined;
};

static bool worker_check(struct worker *worker, struct error *error)
{
    const troupe_options *options = worker->options;
    if (!options->leader)
        return error_invalid(error, "leader", "a worker needs --leader HOST:PORT");
    if (!address_check(options->leader, "leader", error) ||
        !placement_read_devices(&worker->placement, options->devices, error))
        return false;
    if (worker->placement.device_count > 1)
        return error_invalid(error, "devices",
                             "a worker is one rank. Start one for each of --devices %s",
                             options->devices);
    return placement_check_devices(&worker->placement, error);
}

static void worker_describe(struct worker *worker)
{
    const troupe_options *options = worker->options;
    worker->config = (struct worker_supervisor_config){
        .leader = &worker->link,
        .rank_process = &worker->rank_process,
        .device = worker->placement.devices[0],
        .allocator = options_allocator(options),
        .log = {options->log, options->callback_context},
        .progress = {options->progress, options->callback_context},
    };
    worker->dial = (struct dial){
        options->leader, cluster_key_make(options->cluster_key), .join.global_rank = options->rank,
        .allocator = worker->config.allocator, .progress = worker->config.progress};
    struct join *join = &worker->dial.join;
    gethostname(join->host, sizeof join->host - 1);
    snprintf(join->device, sizeof join->device, "%s", worker->config.device);
}

static bool pause_take(const struct worker *worker, struct error *error)
{
    struct timespec pause = clock_timespec(RETRY_PAUSE_NS);
    nanosleep(&pause, NULL);
    return dial_check_cancel(&worker->dial.progress, error);
}

/* Logs why the worker waits, unless the reason is the same as last time. */
static void wait_explain(const struct worker *worker, const struct error *reason,
                         struct error *said)
{
    if (strcmp(reason->message, said->message) != 0)
        log_write(&worker->config.log, TROUPE_LOG_INFO, "%s. Trying again", reason->message);
    *said = *reason;
}

/* The model stays open, so that each child gets the same files. */
static bool model_identify(struct worker *worker, const char *overrides_json, struct error *error)
{
    const troupe_options *options = worker->options;
    model_close(worker->model);
    worker->model = model_open(options->model, overrides_json, options->random_weights,
                               worker->config.allocator, error);
    enum dtype dtype;
    return worker->model &&
           identity_make(&worker->dial.join.identity, worker->model,
                         options_dtype(options, &dtype) ? dtype_name(dtype) : NULL, error) &&
           rank_process_init(&worker->rank_process, worker->model, options->model,
                             options->random_weights, error);
}

static bool leader_join(struct worker *worker, struct error *error)
{
    uint64_t timeout_ns = worker->has_joined ? worker->config.welcome.recovery_ns
                                             : options_timeouts(worker->options, true).join_ns;
    uint64_t start_ns = clock_now_ns();
    struct error said = {0};
    for (uint64_t listened_ns = start_ns;;) {
        enum dial_outcome outcome =
            dial_try(&worker->dial, &worker->link, &worker->config.welcome, error);
        /* Once the key has worked, a failed handshake was more likely corrupted on the way. */
        if (outcome == DIAL_WELCOMED || outcome == DIAL_REFUSED ||
            (outcome == DIAL_BAD_HANDSHAKE && !worker->has_joined))
            return outcome == DIAL_WELCOMED;
        const char *overrides = worker->dial.overrides;
        if (outcome == DIAL_OVERRIDDEN &&
            !model_identify(worker, *overrides ? overrides : NULL, error))
            return false;
        uint64_t now_ns = clock_now_ns();
        listened_ns = outcome == DIAL_NO_LEADER ? listened_ns : now_ns;
        bool is_late = now_ns - start_ns >= timeout_ns;
        if (worker->has_joined && (is_late || now_ns - listened_ns >= NO_LEADER_TIMEOUT_NS)) {
            error->status = TROUPE_DEVICE;
            return error_wrap(error, "the leader is lost");
        }
        if (is_late) {
            error->status = TROUPE_TIMEOUT;
            return error_wrap(error, "no leader took this worker within --join-timeout, %g s",
                              (double)timeout_ns / NS_PER_S);
        }
        wait_explain(worker, error, &said);
        if (!pause_take(worker, error))
            return false;
    }
}

static enum worker_exit leader_serve(struct worker *worker, struct error *error)
{
    const troupe_options *options = worker->options;
    struct worker_supervisor_config *config = &worker->config;
    if (!leader_join(worker, error))
        return WORKER_FAILED;
    worker->has_joined = true;
    struct rank_config *rank_config = &config->welcome.rank_config;
    log_write(&config->log, TROUPE_LOG_INFO, "joined %s as rank %u of %u", options->leader,
              config->welcome.global_rank, config->welcome.all_ranks);
    /* The worker's own options decide what depends on this machine. */
    config->welcome.interface = address_interface(worker->link.fd);
    rank_config->threads = options->threads ? options->threads : rank_config->threads;
    if (options->memory_fraction > 0)
        rank_config->memory_fraction = options->memory_fraction;

    enum worker_exit exit_reason = worker_supervisor_run(config, error);
    link_close(&worker->link);
    return exit_reason;
}

static bool worker_run(struct worker *worker, struct error *error)
{
    worker_describe(worker);
    if (!model_identify(worker, worker->options->config_overrides_json, error))
        return false;
    enum worker_exit exit_reason;
    while ((exit_reason = leader_serve(worker, error)) == WORKER_DISCONNECTED)
        log_write(&worker->config.log, TROUPE_LOG_WARNING, "%.*s. Joining again",
                  error_sentence_size(error), error->message);
    return exit_reason == WORKER_DONE;
}

troupe_status troupe_worker_run(const troupe_options *options, troupe_error **error)
{
    struct error cause;
    troupe_options read;
    struct worker worker = {.options = &read};
    fenv_t mode = float_mode_enter();
    bool served = sized_read_options(&read, options, &cause) && options_check(&read, &cause) &&
                  worker_check(&worker, &cause) && worker_run(&worker, &cause);
    model_close(worker.model);
    float_mode_leave(&mode);
    return outcome_report(served, &cause, options_allocator(&read), error);
}
