/* The loop of an actor thread: run the actors, then park until a message or a deadline. */
#include "runtime/actor_thread.h"

#include "runtime/integer.h"
#include "runtime/thread.h"

uint64_t actor_thread_run_once(struct actor_thread *thread, uint64_t now_ns)
{
    uint64_t next_ns = ACTOR_IDLE;
    for (uint32_t i = 0; i < thread->actor_count; i++) {
        uint64_t wanted_ns = thread->actors[i].run_once(thread->actors[i].state, now_ns);
        next_ns = MIN(next_ns, wanted_ns);
    }
    return next_ns;
}

static void *thread_main(void *argument)
{
    struct actor_thread *thread = argument;
    for (;;) {
        /* Read first, so that a message sent while the actors run ends the wait at once. */
        uint32_t seen = doorbell_count(&thread->doorbell);
        if (!thread->running)
            return NULL;
        uint64_t next_ns = actor_thread_run_once(thread, clock_now_ns());
        if (thread->park)
            thread->park(thread->actors[thread->actor_count - 1].state, next_ns);
        else if (next_ns != ACTOR_AGAIN)
            doorbell_wait(&thread->doorbell, seen, next_ns);
    }
}

bool actor_thread_start(struct actor_thread *thread, struct error *error)
{
    thread->running = true;
    if (thread_start(&thread->pthread, thread->name, thread_main, thread, error))
        return true;
    thread->running = false;
    return false;
}

void actor_thread_stop(struct actor_thread *thread)
{
    if (!atomic_exchange(&thread->running, false))
        return;
    doorbell_ring(&thread->doorbell);
    pthread_join(thread->pthread, NULL);
}

bool actor_thread_stop_in_time(struct actor_thread *thread, struct timeout_clock *clock)
{
    if (!atomic_exchange(&thread->running, false))
        return true;
    doorbell_ring(&thread->doorbell);
    while (pthread_tryjoin_np(thread->pthread, NULL) != 0) {
        if (!timeout_clock_sleep(clock)) {
            pthread_detach(thread->pthread);
            return false;
        }
    }
    return true;
}
