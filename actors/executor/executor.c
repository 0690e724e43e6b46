/* The executor actor. It launches each step at once, and then polls the device without waiting. */
#include "actors/executor/executor.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/actor_thread.h"

void executor_init(struct executor *executor, struct executor_config config, struct device *device)
{
    *executor = (struct executor){.config = config, .device = device};
}

static void step_launch(struct executor *executor, struct message message, uint64_t now_ns)
{
    struct step *step = message.step.step;
    executor->device->ops->launch(executor->device, &step->plan,
                                  step->results + executor->config.first_result);
    if (executor->running_count == 0)
        executor->oldest_since_ns = now_ns;
    executor->running[executor->running_count++] = message;
}

static void step_report(struct executor *executor, uint64_t now_ns)
{
    struct message message = executor->running[0];
    struct step *step = message.step.step;
    executor->running_count--;
    memmove(executor->running, executor->running + 1,
            executor->running_count * sizeof *executor->running);

    struct trace_slice slice = {"step", executor->oldest_since_ns, .end_ns = now_ns};
    trace_slice(executor->config.device_track, slice,
                "\"number\":%" PRIu64 ",\"sequences\":%u,\"tokens\":%u,\"copies\":%u", step->number,
                step->plan.span_count, step->plan.token_count, step->plan.copy_count);
    executor->oldest_since_ns = now_ns;
    channel_send(executor->config.to_coordinator,
                 (struct message){MESSAGE_STEP_DONE, message.epoch,
                                  .step_done = {step, executor->device->experts_read}});
}

static void failure_report(struct executor *executor)
{
    executor->has_ended = true;
    channel_send(executor->config.to_coordinator,
                 (struct message){MESSAGE_RANK_FAILED, .rank_failed = {&executor->error}});
}

static void phase_run(struct executor *executor)
{
    const struct executor_config *config = &executor->config;
    struct message message = executor->last_prepare;
    executor->must_prepare = false;
    const struct rank_report *report = config->prepare(config->prepare_context, message.prepare,
                                                       &executor->device, &executor->error);
    if (report)
        channel_send(config->to_coordinator,
                     (struct message){MESSAGE_PREPARED, message.epoch,
                                      .prepared = {message.prepare.phase, report}});
    else
        failure_report(executor);
}

static void coordinator_handle(struct executor *executor, struct message message, uint64_t now_ns)
{
    if (message.kind == MESSAGE_STEP) {
        step_launch(executor, message, now_ns);
    } else if (message.kind == MESSAGE_PREPARE) {
        executor->last_prepare = message;
        executor->must_prepare = true;
    } else {
        executor->has_ended = true;
    }
}

uint64_t executor_run_once(void *actor, uint64_t now_ns)
{
    struct executor *executor = actor;
    struct device *device = executor->device;
    struct message message;
    while (channel_receive(executor->config.from_coordinator, &message)) {
        if (!executor->has_ended)
            coordinator_handle(executor, message, now_ns);
    }
    while (!executor->has_ended && executor->running_count > 0) {
        enum device_poll status = device->ops->poll(device, &executor->error);
        if (status == DEVICE_RUNNING)
            return device->info.poll_interval_ns ? now_ns + device->info.poll_interval_ns
                                                 : ACTOR_IDLE;
        if (status == DEVICE_DONE) {
            step_report(executor, now_ns);
        } else {
            error_prepend(&executor->error, "%s, step %" PRIu64, device->info.name,
                          executor->running[0].step.step->number);
            failure_report(executor);
        }
    }
    if (!executor->has_ended && executor->must_prepare)
        phase_run(executor);
    return ACTOR_IDLE;
}

bool executor_drain(struct executor *executor, struct timeout_clock *clock)
{
    struct device *device = executor->device;
    if (executor->running_count > 0 && device->ops->abandon)
        device->ops->abandon(device);
    while (executor->running_count > 0) {
        enum device_poll status = device->ops->poll(device, &(struct error){0});
        if (status == DEVICE_FAILED)
            break;
        if (status == DEVICE_DONE)
            executor->running_count--;
        else if (!timeout_clock_sleep(clock))
            return false;
    }
    return true;
}
