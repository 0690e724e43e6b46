/* Rings, doorbells and stages, on real threads. */
#include <criterion/criterion.h>
#include <signal.h>

#include "runtime/actor_thread.h"
#include "runtime/allocator.h"
#include "runtime/ring.h"

TestSuite(actor_thread, .timeout = 120);

struct number {
    uint32_t sender;
    uint32_t value;
};

RING_DEFINE(number)

enum {
    SENDERS = 4,
    NUMBERS = 20000,
};

struct counter {
    struct actor_thread thread;
    struct number_ring ring;
    atomic_uint senders;
    uint32_t next[SENDERS];
    uint32_t out_of_order;
    atomic_uint received;
    atomic_uint turns;
    uint64_t alarm_ns;
    bool signals_blocked;
    struct doorbell changed;
};

static uint64_t counter_run_once(void *state, uint64_t now_ns)
{
    struct counter *counter = state;
    for (struct number number; counter->ring.slots && number_ring_take(&counter->ring, &number);) {
        counter->out_of_order += number.value != counter->next[number.sender]++;
        counter->received++;
    }
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    counter->signals_blocked = sigismember(&blocked, SIGINT);
    counter->turns += now_ns >= counter->alarm_ns;
    doorbell_ring(&counter->changed);
    return now_ns < counter->alarm_ns ? counter->alarm_ns : ACTOR_IDLE;
}

static void counter_run_until(struct counter *counter, const atomic_uint *figure, unsigned value)
{
    struct error error;
    counter->thread.name = "counter";
    actor_thread_add(&counter->thread, (struct actor){counter_run_once, counter});
    cr_assert(actor_thread_start(&counter->thread, &error));
    for (uint32_t seen; seen = doorbell_count(&counter->changed), *figure < value;)
        doorbell_wait(&counter->changed, seen, CLOCK_NEVER);
    actor_thread_stop(&counter->thread);
}

static void *sender_run(void *argument)
{
    struct counter *counter = argument;
    struct number number = {.sender = counter->senders++};
    for (; number.value < NUMBERS; number.value++) {
        while (!number_ring_put_shared(&counter->ring, number))
            sched_yield();
        doorbell_ring(&counter->thread.doorbell);
    }
    return NULL;
}

Test(actor_thread, a_ring_holds_at_least_its_capacity_and_then_says_no)
{
    struct arena arena = {.allocator = &allocator_system};
    for (uint32_t capacity = 1; capacity <= 17; capacity++) {
        struct number_ring ring;
        cr_assert(number_ring_init(&ring, &arena, capacity));
        uint32_t held = 0;
        while (number_ring_put(&ring, (struct number){.value = held}))
            held++;
        cr_assert(held >= capacity && held <= 2 * capacity + 1);
        struct number number;
        for (uint32_t value = 0; value < held; value++)
            cr_assert(number_ring_take_shared(&ring, &number) && number.value == value);
        cr_assert_not(number_ring_take_shared(&ring, &number));
    }
    arena_free(&arena);
}

Test(actor_thread, mail_from_many_threads_all_arrives_in_order_with_no_wake_up_missed)
{
    struct arena arena = {.allocator = &allocator_system};
    struct counter counter = {0};
    cr_assert(number_ring_init(&counter.ring, &arena, 500));
    pthread_t senders[SENDERS];
    for (int i = 0; i < SENDERS; i++)
        cr_assert_eq(pthread_create(&senders[i], NULL, sender_run, &counter), 0);
    counter_run_until(&counter, &counter.received, SENDERS * NUMBERS);
    for (int i = 0; i < SENDERS; i++)
        pthread_join(senders[i], NULL);
    cr_assert_eq(counter.out_of_order, 0);
    arena_free(&arena);
}

Test(actor_thread, an_actor_is_stepped_when_it_asked_on_a_thread_that_takes_no_signals)
{
    struct counter counter = {.alarm_ns = clock_now_ns() + 50 * NS_PER_MS};
    counter_run_until(&counter, &counter.turns, 1);
    cr_assert_eq(counter.turns, 1);
    cr_assert(counter.signals_blocked);
}

/* A GPU is polled like this. Waits that each overslept by a second would run into the timeout. */
Test(actor_thread, a_wait_ends_at_its_deadline_and_not_at_the_next_second)
{
    struct doorbell silent = {0};
    for (int i = 0; i < 1000; i++) {
        uint64_t deadline_ns = clock_now_ns() + NS_PER_MS / 10;
        doorbell_wait(&silent, 0, deadline_ns);
        cr_assert_geq(clock_now_ns(), deadline_ns);
    }
}
