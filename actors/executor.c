/* The executor actor: launch, then poll, reading mail all the while. */
#include "actors/executor.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/stage.h"

static void step_launch(struct executor *executor, struct step *step, uint64_t now_ns)
{
    size_t first_result = (size_t)executor->rank * executor->setting->limits.step.max_samples;
    executor->device->ops->launch(executor->device, &step->plan, step->results + first_result);
    if (executor->running_count == 0)
        executor->oldest_since_ns = now_ns;
    executor->running[executor->running_count++] = step;
}

static void step_report(struct executor *executor, uint64_t now_ns)
{
    struct step *step = executor->running[0];
    executor->running_count--;
    memmove(executor->running, executor->running + 1,
            executor->running_count * sizeof *executor->running);

    struct trace_slice slice = {"step", executor->oldest_since_ns, .end_ns = now_ns};
    trace_slice(executor->device_track, slice,
                "\"number\":%" PRIu64 ",\"sequences\":%u,\"tokens\":%u,\"copies\":%u", step->number,
                step->plan.span_count, step->plan.token_count, step->plan.copy_count);
    executor->oldest_since_ns = now_ns;
    edge_send(executor->to_coordinator, (struct message){MESSAGE_STEP_DONE, .step = step});
}

static void failure_report(struct executor *executor)
{
    executor->failed = true;
    executor->running_count = 0;
    error_wrap(&executor->error, "rank %u, %s, step %" PRIu64, executor->rank,
               executor->device->info.name, executor->running[0]->number);
    edge_send(executor->to_coordinator,
              (struct message){MESSAGE_RANK_FAILED, .error = &executor->error});
}

uint64_t executor_step(void *state, uint64_t now_ns)
{
    struct executor *executor = state;
    struct device *device = executor->device;
    struct message message;
    while (edge_receive(executor->from_coordinator, &message)) {
        if (!executor->failed)
            step_launch(executor, message.step, now_ns);
    }
    while (executor->running_count > 0) {
        enum device_poll status = device->ops->poll(device, &executor->error);
        if (status == DEVICE_DONE)
            step_report(executor, now_ns);
        else if (status == DEVICE_FAILED)
            failure_report(executor);
        else
            return device->info.poll_interval_ns ? now_ns + device->info.poll_interval_ns
                                                 : ACTOR_IDLE;
    }
    return ACTOR_IDLE;
}
