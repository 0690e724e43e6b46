/* The coordinator actor. */
#include "actors/coordinator.h"

#include "runtime/stage.h"

static void rank_hear(struct coordinator *coordinator, struct message message)
{
    if (message.kind == MESSAGE_RANK_FAILED) {
        /* The first failure is the cause; any later one is its echo. */
        coordinator->lost = true;
        log_write(&coordinator->setting->log, TROUPE_LOG_ERROR, "%s", message.error->message);
        message.kind = MESSAGE_GROUP_LOST;
        edge_send(coordinator->to_scheduler, message);
        return;
    }
    uint32_t *done = &coordinator->ranks_done[message.step->number % DEVICE_STEPS_IN_FLIGHT];
    if (++*done == coordinator->setting->limits.ranks) {
        *done = 0;
        edge_send(coordinator->to_scheduler, message);
    }
}

uint64_t coordinator_step(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct coordinator *coordinator = state;
    uint32_t ranks = coordinator->setting->limits.ranks;
    struct message message;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        while (edge_receive(&coordinator->from_ranks[rank], &message)) {
            if (!coordinator->lost)
                rank_hear(coordinator, message);
        }
    }
    while (edge_receive(coordinator->from_scheduler, &message)) {
        for (uint32_t rank = 0; rank < ranks && !coordinator->lost; rank++)
            edge_send(&coordinator->to_ranks[rank], message);
    }
    return ACTOR_IDLE;
}
