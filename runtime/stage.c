/* The loop of an actor thread: take a turn, then park until mail or a deadline. */
#include "runtime/stage.h"

#include "runtime/integer.h"
#include "runtime/thread.h"

uint64_t stage_turn(struct stage *stage, uint64_t now_ns)
{
    uint64_t next_ns = ACTOR_IDLE;
    for (uint32_t i = 0; i < stage->actor_count; i++) {
        uint64_t wanted_ns = stage->actors[i].step(stage->actors[i].state, now_ns);
        next_ns = MIN(next_ns, wanted_ns);
    }
    return next_ns;
}

static void *stage_run(void *argument)
{
    struct stage *stage = argument;
    for (;;) {
        /* Read before the turn, so that mail sent during it ends the wait at once. */
        uint32_t seen = doorbell_count(&stage->doorbell);
        if (!stage->running)
            return NULL;
        uint64_t next_ns = stage_turn(stage, clock_now_ns());
        if (stage->park)
            stage->park(stage->actors[stage->actor_count - 1].state, next_ns);
        else if (next_ns != ACTOR_AGAIN)
            doorbell_wait(&stage->doorbell, seen, next_ns);
    }
}

bool stage_start(struct stage *stage, struct error *error)
{
    stage->running = true;
    if (thread_start(&stage->thread, stage->name, stage_run, stage, error))
        return true;
    stage->running = false;
    return false;
}

void stage_stop(struct stage *stage)
{
    if (!atomic_exchange(&stage->running, false))
        return;
    doorbell_ring(&stage->doorbell);
    pthread_join(stage->thread, NULL);
}

bool stage_stop_in_time(struct stage *stage, struct watch *watch)
{
    if (!atomic_exchange(&stage->running, false))
        return true;
    doorbell_ring(&stage->doorbell);
    while (pthread_tryjoin_np(stage->thread, NULL) != 0) {
        if (!watch_nap(watch)) {
            pthread_detach(stage->thread);
            return false;
        }
    }
    return true;
}
