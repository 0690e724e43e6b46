/* A rank's half of the host collective. A device's thread hands its values to the thread that keeps
 * the link, and parks until they come back as the sum, or the group is lost. */
#pragma once

#include <stdatomic.h>

#include "actors/remote/wire/frames.h"
#include "runtime/doorbell.h"
#include "runtime/ring.h"

struct part {
    float *values;
    uint32_t count;
    bool is_summed; /* on its way back */
};

RING_DEFINE(part)

struct relay {
    struct part_ring outward;
    struct part_ring back;
    struct doorbell *link_doorbell;
    struct doorbell changed; /* a part is back, or the group is lost */
    atomic_bool is_connected;
    atomic_bool has_complaint; /* that the leader has yet to hear */
    struct error complaint;

    /* The link's thread's. */
    struct part waiting; /* for its sum, if it has values */
    uint32_t epoch;
};

bool relay_init(struct relay *relay, struct arena *arena, struct doorbell *link_doorbell);
/* Its functions alone. */
struct collective relay_collective(struct relay *relay);

/* The rest are for the link's thread. */
void relay_connect(struct relay *relay, uint32_t epoch);
/* Fails the sum that is under way, and every later one until the next connect. */
void relay_disconnect(struct relay *relay);
/* Call it before passing on each of the executor's answers, which a complaint makes void. */
void relay_send(struct relay *relay, struct link *link);
bool relay_hear(struct relay *relay, const struct frame *frame, struct error *error);
