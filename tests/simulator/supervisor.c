/* Every loss leaves rubbish in all of a rank's memory, the survivors' included. */
#include "tests/simulator/supervisor.h"

#include <stdlib.h>

#include "tests/simulator/checks.h"
#include "tests/simulator/clients.h"

static struct executor *executor_of(const struct supervisor *supervisor)
{
    return &supervisor->world->engine->wiring.executors[supervisor->rank];
}

static bool fault_chance(struct world *world, uint32_t percent)
{
    return world->now_ns < CLIENTS_CALM_NS && rng_chance(&world->rng, percent);
}

static const struct rank_report *phase_run(void *context, struct prepare_payload prepare,
                                           struct device **device, struct error *error)
{
    (void)device;
    enum phase phase = prepare.phase;
    struct supervisor *supervisor = context;
    struct world *world = supervisor->world;
    require(world, supervisor->toy->reported == supervisor->toy->launched,
            "a rank was prepared under a running step");
    require(world, phase == PHASE_OPEN || phase == supervisor->next_phase, "a phase was skipped");
    supervisor->next_phase = phase + 1;
    if (phase == PHASE_OPEN)
        toy_device_spoil(supervisor->toy);
    if (!fault_chance(world, 3))
        return &supervisor->report;
    world->tally->lost_while_forming++;
    world->accidents++;
    error_format(error, TROUPE_DEVICE, NULL, "the toy rank broke");
    return NULL;
}

static void rank_make(struct supervisor *supervisor)
{
    struct world *world = supervisor->world;
    struct executor *executor = executor_of(supervisor);
    supervisor->toy = toy_device_new(world, supervisor->rank);
    supervisor->return_ns = 0;
    supervisor->next_phase = PHASE_OPEN;
    supervisor->kill_at_move = fault_chance(world, world->can_recover ? 25 : 1)
                                   ? world->moves + rng_between(&world->rng, 0, 1500)
                                   : UINT64_MAX;
    supervisor->kills_between_choices = world->can_recover && fault_chance(world, 50);
    struct executor_config config = executor->config;
    config.prepare = phase_run;
    config.prepare_context = supervisor;
    executor_init(executor, config, &supervisor->toy->device);
}

struct supervisor *supervisor_new(struct world *world, uint32_t rank)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);
    *supervisor = (struct supervisor){world, rank, .report.device.kind = "a toy"};
    rank_make(supervisor);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    toy_device_free(supervisor->toy);
    free(supervisor);
}

/* Chance alone would seldom kill a rank while its replica has only later choices, of a request
 * whose first choice has failed. */
static bool is_time_to_kill(const struct supervisor *supervisor)
{
    const struct world *world = supervisor->world;
    uint32_t replica = supervisor->rank / world->engine->config.limits.ranks;
    const struct run_queue *queue = &world->engine->wiring.scheduler.replicas[replica].queue;
    bool is_between_choices =
        queue->live_sequences > 0 && queue->waiting_count + queue->running_count == 0;
    return world->moves >= supervisor->kill_at_move ||
           (supervisor->kills_between_choices && is_between_choices);
}

uint64_t supervisor_due_ns(const struct supervisor *supervisor)
{
    const struct executor *executor = executor_of(supervisor);
    if (!executor->has_ended)
        return is_time_to_kill(supervisor) ? 0 : toy_device_due_ns(supervisor->toy);
    /* As at the rank proxy, a new rank joins only once the old one's messages have been read. */
    bool has_messages = channel_depth(executor->config.from_coordinator) +
                        channel_depth(executor->config.to_coordinator);
    return has_messages && supervisor->return_ns ? CLOCK_NEVER : supervisor->return_ns;
}

static void return_plan(struct supervisor *supervisor)
{
    struct world *world = supervisor->world;
    bool is_late = !world->can_recover || rng_chance(&world->rng, 8);
    uint32_t most_ms = rng_chance(&world->rng, 50) ? 1 : 2000;
    world_allow_failure(world, supervisor->rank, is_late);
    supervisor->return_ns = world->now_ns + rng_between(&world->rng, 1, most_ms) * NS_PER_MS;
    if (is_late)
        supervisor->return_ns += world->engine->config.timeouts.recovery_ns;
    /* A failed engine takes no rank back. */
    if (world->engine->stats.failure || (is_late && rng_chance(&world->rng, 50)))
        supervisor->return_ns = CLOCK_NEVER;
}

/* As at the rank proxy, the message has the epoch of the rank's last PREPARE. */
static void transport_failure_send(struct supervisor *supervisor)
{
    static const struct error broken = {TROUPE_DEVICE, .message = "the toy transport broke"};
    struct executor *executor = executor_of(supervisor);
    supervisor->kill_at_move = UINT64_MAX;
    supervisor->kills_between_choices = false;
    channel_send(executor->config.to_coordinator,
                 (struct message){MESSAGE_TRANSPORT_FAILED, executor->last_prepare.epoch,
                                  .transport_failed = {&broken}});
}

void supervisor_move(struct supervisor *supervisor)
{
    static const struct error killed = {TROUPE_DEVICE, .message = "the toy rank was killed"};
    struct world *world = supervisor->world;
    struct executor *executor = executor_of(supervisor);
    if (executor->has_ended && !supervisor->return_ns) {
        return_plan(supervisor);
    } else if (executor->has_ended) {
        toy_device_free(supervisor->toy);
        rank_make(supervisor);
        channel_send(executor->config.to_coordinator,
                     (struct message){.kind = MESSAGE_RANK_JOINED});
    } else if (is_time_to_kill(supervisor)) {
        world_allow_failure(world, supervisor->rank, !world->can_recover);
        world->accidents++;
        executor->has_ended = rng_chance(&world->rng, 80);
        if (executor->has_ended)
            channel_send(executor->config.to_coordinator,
                         (struct message){MESSAGE_RANK_FAILED, .rank_failed = {&killed}});
        else
            transport_failure_send(supervisor);
    } else {
        toy_device_move(supervisor->toy);
    }
}
