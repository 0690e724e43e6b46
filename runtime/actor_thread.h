/* Actors, and the threads that they run on.
 *
 * An actor is some state and a function that reads its messages, acts, and returns without waiting
 * for anything. A thread runs one or more actors in turn, and parks until its doorbell rings. The
 * simulator starts no threads, and calls actor_thread_run_once itself. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/clock.h"
#include "runtime/doorbell.h"
#include "runtime/error.h"
#include "runtime/timeout_clock.h"

#define ACTOR_AGAIN UINT64_C(0) /* the actor has more to do now */
#define ACTOR_IDLE CLOCK_NEVER  /* only a message can give the actor work */

enum {
    THREAD_MAX_ACTORS = 4,
};

struct actor {
    /* Returns the time at which to run the actor again, if no message comes first. */
    uint64_t (*run_once)(void *state, uint64_t now_ns);
    void *state;
};

/* Ready when zeroed. */
struct actor_thread {
    const char *name;
    struct doorbell doorbell; /* rung for each message to one of its actors */
    struct actor actors[THREAD_MAX_ACTORS];
    uint32_t actor_count;
    /* For a thread that also waits on descriptors: replaces the wait on the doorbell, which then
     * needs an event_fd. It is called with the last actor's state. */
    void (*park)(void *state, uint64_t deadline_ns);
    pthread_t pthread;
    atomic_bool running;
};

static inline void actor_thread_add(struct actor_thread *thread, struct actor actor)
{
    thread->actors[thread->actor_count++] = actor;
}

/* Runs each actor once, and returns the earliest time that any asked for. */
uint64_t actor_thread_run_once(struct actor_thread *thread, uint64_t now_ns);

bool actor_thread_start(struct actor_thread *thread, struct error *error);
/* Returns once the thread has ended, or at once if it never started. Unread messages stay. */
void actor_thread_stop(struct actor_thread *thread);
/* The same, but false if the clock times out first. The thread is then detached. It ends when its
 * actor returns, if that ever happens, so all the memory that the actor uses must stay valid. */
bool actor_thread_stop_in_time(struct actor_thread *thread, struct timeout_clock *clock);
