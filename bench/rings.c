/* An echo actor behind two channels, beside the same echo on queues with a mutex and a condition
 * variable: round trips one at a time, both busy and after a pause, and a full window of messages.
 */
#include <stdio.h>
#include <unistd.h>

#include "actors/channel.h"
#include "bench/samples.h"
#include "runtime/actor_thread.h"
#include "runtime/allocator.h"

enum {
    WINDOW = 255,
    BUSY_TRIPS = 200000,
    PARKED_TRIPS = 3000,
    PAUSE_US = 300,
    STREAMED = 5000000,
};

struct echo {
    const char *name;
    void (*send)(struct echo *echo, struct message message);
    struct message (*receive)(struct echo *echo);
};

/* ---- Rings and an actor ---- */

struct ring_echo {
    struct echo echo;
    struct channel out;
    struct channel back;
    struct actor_thread thread;
    struct doorbell doorbell;
};

static uint64_t ring_echo_run_once(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct ring_echo *ring = state;
    for (struct message message; channel_receive(&ring->out, &message);)
        channel_send(&ring->back, message);
    return ACTOR_IDLE;
}

static void ring_send(struct echo *echo, struct message message)
{
    channel_send(&((struct ring_echo *)echo)->out, message);
}

static struct message ring_receive(struct echo *echo)
{
    struct ring_echo *ring = (struct ring_echo *)echo;
    for (struct message message;;) {
        uint32_t seen = doorbell_count(&ring->doorbell);
        if (channel_receive(&ring->back, &message))
            return message;
        doorbell_wait(&ring->doorbell, seen, CLOCK_NEVER);
    }
}

/* ---- A mutex and a thread ---- */

struct locked_queue {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    struct message slots[WINDOW + 1];
    uint64_t put;
    uint64_t taken;
};

struct locked_echo {
    struct echo echo;
    struct locked_queue out;
    struct locked_queue back;
};

static void locked_put(struct locked_queue *queue, struct message message)
{
    pthread_mutex_lock(&queue->lock);
    queue->slots[queue->put++ % COUNT_OF(queue->slots)] = message;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->filled);
}

static struct message locked_take(struct locked_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->taken == queue->put)
        pthread_cond_wait(&queue->filled, &queue->lock);
    struct message message = queue->slots[queue->taken++ % COUNT_OF(queue->slots)];
    pthread_mutex_unlock(&queue->lock);
    return message;
}

static void *locked_echo_run(void *argument)
{
    struct locked_echo *locked = argument;
    for (struct message message; (message = locked_take(&locked->out)).kind != MESSAGE_STOP;)
        locked_put(&locked->back, message);
    return NULL;
}

static void locked_send(struct echo *echo, struct message message)
{
    locked_put(&((struct locked_echo *)echo)->out, message);
}

static struct message locked_receive(struct echo *echo)
{
    return locked_take(&((struct locked_echo *)echo)->back);
}

/* ---- Measuring ---- */

static void reply_await(struct echo *echo, troupe_id id)
{
    if (echo->receive(echo).id != id) {
        fprintf(stderr, "%s lost or reordered a message\n", echo->name);
        exit(1);
    }
}

static void trips_measure(struct echo *echo, size_t trips, unsigned pause_us)
{
    static uint64_t samples_ns[BUSY_TRIPS];
    for (size_t i = 0; i < trips; i++) {
        if (pause_us)
            usleep(pause_us);
        uint64_t start_ns = clock_now_ns();
        echo->send(echo, (struct message){.id = i});
        reply_await(echo, i);
        samples_ns[i] = clock_now_ns() - start_ns;
    }
    printf("%-6s round trip, %-7s p50 %7.2f us, p99 %7.2f us, p99.9 %7.2f us\n", echo->name,
           pause_us ? "parked:" : "busy:", samples_percentile_us(samples_ns, trips, 50),
           samples_percentile_us(samples_ns, trips, 99),
           samples_percentile_us(samples_ns, trips, 99.9));
}

static void echo_measure(struct echo *echo)
{
    trips_measure(echo, BUSY_TRIPS, 0);
    trips_measure(echo, PARKED_TRIPS, PAUSE_US);
    uint64_t start_ns = clock_now_ns();
    for (troupe_id i = 0; i < STREAMED + WINDOW; i++) {
        if (i >= WINDOW)
            reply_await(echo, i - WINDOW);
        if (i < STREAMED)
            echo->send(echo, (struct message){.id = i});
    }
    printf("%-6s %.1f million messages a second, %d in flight\n", echo->name,
           2e3 * STREAMED / (double)(clock_now_ns() - start_ns), WINDOW);
}

int main(void)
{
    struct arena arena = {.allocator = &allocator_system};
    static struct ring_echo ring = {{"rings", ring_send, ring_receive}, .thread.name = "echo"};
    ring.out.doorbell = &ring.thread.doorbell;
    ring.back.doorbell = &ring.doorbell;
    actor_thread_add(&ring.thread, (struct actor){ring_echo_run_once, &ring});
    struct error error;
    if (!message_ring_init(&ring.out.ring, &arena, WINDOW) ||
        !message_ring_init(&ring.back.ring, &arena, WINDOW) ||
        !actor_thread_start(&ring.thread, &error))
        return 1;
    echo_measure(&ring.echo);
    actor_thread_stop(&ring.thread);
    arena_free(&arena);

    static struct locked_echo locked = {
        {"mutex", locked_send, locked_receive},
        {PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER},
        {PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER},
    };
    pthread_t thread;
    if (pthread_create(&thread, NULL, locked_echo_run, &locked) != 0)
        return 1;
    echo_measure(&locked.echo);
    locked_put(&locked.out, (struct message){.kind = MESSAGE_STOP});
    return pthread_join(thread, NULL);
}
