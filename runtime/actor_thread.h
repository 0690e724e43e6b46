/* Actors, and the stages that they run on.
 *
 * An actor is some state and a step function that reads its mail, acts, and returns without waiting
 * for anyone. A stage is one or more actors that share a doorbell and take turns. In production a
 * stage has a thread; the simulator takes the turns itself. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/clock.h"
#include "runtime/doorbell.h"
#include "runtime/error.h"
#include "runtime/timeout_clock.h"

#define ACTOR_AGAIN UINT64_C(0) /* it has more to do now */
#define ACTOR_IDLE CLOCK_NEVER  /* only mail can give it work */

enum {
    THREAD_MAX_ACTORS = 4,
};

struct actor {
    /* Returns when to step it again if no mail comes first. */
    uint64_t (*run_once)(void *state, uint64_t now_ns);
    void *state;
};

/* Ready when zeroed. */
struct actor_thread {
    const char *name;
    struct doorbell doorbell; /* whoever mails one of its actors rings this */
    struct actor actors[THREAD_MAX_ACTORS];
    uint32_t actor_count;
    /* For a stage that watches descriptors: parks in place of the doorbell, which needs an
     * event_fd. It is given the last actor's state. */
    void (*park)(void *state, uint64_t deadline_ns);
    pthread_t pthread;
    atomic_bool running;
};

static inline void actor_thread_add(struct actor_thread *thread, struct actor actor)
{
    thread->actors[thread->actor_count++] = actor;
}

/* Steps each actor once, and returns the earliest time that any asked for. */
uint64_t actor_thread_run_once(struct actor_thread *thread, uint64_t now_ns);

bool actor_thread_start(struct actor_thread *thread, struct error *error);
/* Returns once the thread, if there is one, has ended. Unread mail stays where it is. */
void actor_thread_stop(struct actor_thread *thread);
/* The same, unless the watch runs out first. The thread is then on its own: it ends after its turn,
 * if that ever does, so all that the turn can touch must stay. */
bool actor_thread_stop_in_time(struct actor_thread *thread, struct timeout_clock *clock);
