/* When a group, and then the engine, is given up. The tests send the messages and move the clock.
 */
#include <criterion/criterion.h>

#include "tests/support/manual_engine.h"

enum {
    RECOVERY_S = 10,
    STEP_TIMEOUT_S = 60,
};

static const struct error killed = {TROUPE_DEVICE, .message = "it was killed"};
static troupe_engine *engine;
static struct coordinator *coordinator;
static uint64_t now_ns;

static void engine_make(uint32_t ranks, uint32_t replicas)
{
    engine = manual_engine_new((struct limits){
        {.block_size = 4, .max_context = 16, .max_batch = 2, .step_tokens = 8, .max_samples = 3},
        .kv_blocks = 8,
        .max_queue = 2,
        .ranks = ranks,
        .replicas = replicas,
    });
    cr_assert(engine);
    engine->config.timeouts = (struct timeouts){.join_ns = STEP_TIMEOUT_S * NS_PER_S,
                                                .recovery_ns = RECOVERY_S * NS_PER_S,
                                                .step_ns = STEP_TIMEOUT_S * NS_PER_S};
    coordinator = engine->wiring.coordinators;
}

static void recovery_end(void)
{
    troupe_close(engine);
}

TestSuite(recovery, .fini = recovery_end);

/* No rank answers meanwhile. */
static void seconds_pass(int seconds)
{
    coordinator_run_once(coordinator, now_ns);
    for (int i = 0; i < seconds; i++) {
        now_ns += NS_PER_S;
        coordinator_run_once(coordinator, now_ns);
    }
    for (uint32_t rank = 0; rank < engine->config.limits.ranks; rank++) {
        while (channel_receive(&coordinator->channels.to_ranks[rank], &(struct message){0}))
            continue;
    }
}

static void rank_sends(uint32_t rank, enum message_kind kind)
{
    channel_send(&coordinator->channels.from_ranks[rank],
                 (struct message){kind, .rank_failed = {&killed}});
    seconds_pass(0);
}

static void expect_given_up_after(int seconds)
{
    seconds_pass(seconds - 1);
    cr_assert_eq(coordinator->state, STATE_FORMING);
    seconds_pass(1);
    cr_assert_eq(coordinator->state, STATE_STOPPED);
}

Test(recovery, a_hung_rank_that_is_killed_long_after_the_step_timed_out_has_a_whole_window)
{
    engine_make(2, 1);
    channel_send(coordinator->channels.from_scheduler, (struct message){.kind = MESSAGE_STEP});
    seconds_pass(STEP_TIMEOUT_S + 2 * RECOVERY_S);
    rank_sends(1, MESSAGE_RANK_FAILED);
    expect_given_up_after(RECOVERY_S);
}

Test(recovery, a_rank_that_dies_after_another_came_back_has_a_whole_window)
{
    engine_make(2, 1);
    rank_sends(0, MESSAGE_RANK_FAILED);
    seconds_pass(RECOVERY_S - 1);
    rank_sends(0, MESSAGE_RANK_JOINED);
    rank_sends(1, MESSAGE_RANK_FAILED);
    expect_given_up_after(RECOVERY_S);
}

Test(recovery, a_rank_that_comes_back_and_fails_to_open_gains_no_time)
{
    engine_make(2, 1);
    rank_sends(1, MESSAGE_RANK_FAILED);
    seconds_pass(RECOVERY_S - 2);
    rank_sends(1, MESSAGE_RANK_JOINED);
    rank_sends(1, MESSAGE_RANK_FAILED);
    expect_given_up_after(2);
}

static void coordinator_sends(uint32_t replica, enum message_kind kind)
{
    channel_send(engine->wiring.replica_channels[replica].from_coordinator,
                 (struct message){kind, .group_given_up = {&killed}});
}

Test(recovery, the_engine_outlives_its_last_replica_if_another_has_just_come_back)
{
    engine_make(1, 2);
    coordinator_sends(0, MESSAGE_GROUP_LOST);
    coordinator_sends(1, MESSAGE_GROUP_LOST);
    coordinator_sends(1, MESSAGE_GROUP_GIVEN_UP);
    manual_engine_schedule(engine, 0);

    coordinator_sends(1, MESSAGE_GROUP_READY);
    coordinator_sends(0, MESSAGE_GROUP_GIVEN_UP);
    manual_engine_schedule(engine, 0);
    cr_assert_null(engine->stats.failure);
    cr_assert_eq(engine->stats.replicas_ready, 1);

    coordinator_sends(1, MESSAGE_GROUP_LOST);
    coordinator_sends(1, MESSAGE_GROUP_GIVEN_UP);
    manual_engine_schedule(engine, 0);
    cr_assert_not_null(engine->stats.failure);
}
