/* The executor actor: launch, then poll, reading mail all the while. */
#include "actors/executor/executor.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/actor_thread.h"

static void step_launch(struct executor *executor, struct message message, uint64_t now_ns)
{
    struct step *step = message.step;
    executor->device->ops->launch(executor->device, &step->plan,
                                  step->results + executor->first_result);
    if (executor->running_count == 0)
        executor->oldest_since_ns = now_ns;
    executor->running[executor->running_count++] = message;
}

static void step_report(struct executor *executor, uint64_t now_ns)
{
    struct message message = executor->running[0];
    const struct step *step = message.step;
    executor->running_count--;
    memmove(executor->running, executor->running + 1,
            executor->running_count * sizeof *executor->running);

    struct trace_slice shard = {"step", executor->oldest_since_ns, .end_ns = now_ns};
    trace_slice(executor->device_track, shard,
                "\"number\":%" PRIu64 ",\"sequences\":%u,\"tokens\":%u,\"copies\":%u", step->number,
                step->plan.span_count, step->plan.token_count, step->plan.copy_count);
    executor->oldest_since_ns = now_ns;
    message.kind = MESSAGE_STEP_DONE;
    channel_send(executor->to_coordinator, message);
}

static void failure_report(struct executor *executor)
{
    executor->is_gone = true;
    channel_send(executor->to_coordinator,
                 (struct message){MESSAGE_RANK_FAILED, .error = &executor->error});
}

static void order_obey(struct executor *executor)
{
    struct message message = executor->order;
    struct pool_size pool = message.number == PHASE_START ? *message.pool : (struct pool_size){0};
    executor->has_order = false;
    message.kind = MESSAGE_PREPARED;
    message.report =
        executor->preparer.run(executor->preparer.context, message.number, pool, &executor->error);
    if (message.report)
        channel_send(executor->to_coordinator, message);
    else
        failure_report(executor);
}

static void coordinator_handle(struct executor *executor, struct message message, uint64_t now_ns)
{
    if (message.kind == MESSAGE_STEP) {
        step_launch(executor, message, now_ns);
    } else if (message.kind == MESSAGE_PREPARE) {
        executor->order = message;
        executor->has_order = true;
    } else {
        executor->is_gone = true;
    }
}

uint64_t executor_run_once(void *state, uint64_t now_ns)
{
    struct executor *executor = state;
    struct device *device = executor->device;
    struct message message;
    while (channel_receive(executor->from_coordinator, &message)) {
        if (!executor->is_gone)
            coordinator_handle(executor, message, now_ns);
    }
    while (!executor->is_gone && executor->running_count > 0) {
        enum device_poll status = device->ops->poll(device, &executor->error);
        if (status == DEVICE_RUNNING)
            return device->info.poll_interval_ns ? now_ns + device->info.poll_interval_ns
                                                 : ACTOR_IDLE;
        if (status == DEVICE_DONE) {
            step_report(executor, now_ns);
        } else {
            error_prepend(&executor->error, "%s, step %" PRIu64, device->info.name,
                          executor->running[0].step->number);
            failure_report(executor);
        }
    }
    if (!executor->is_gone && executor->has_order)
        order_obey(executor);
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
