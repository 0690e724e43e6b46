/* Sums into rank 0's part. */
#include "actors/link/hub.h"

#include <string.h>

static uint64_t everyone(const struct hub *hub)
{
    return UINT64_MAX >> (64 - hub->ranks);
}

bool hub_init(struct hub *hub, struct arena *arena, uint32_t ranks)
{
    hub->ranks = ranks;
    hub->parts = arena_new(arena, (size_t)ranks * FRAME_SUM_VALUES, sizeof *hub->parts);
    hub_reset(hub);
    return hub->parts;
}

void hub_reset(struct hub *hub)
{
    hub->missing = everyone(hub);
}

bool hub_add(struct hub *hub, uint32_t rank, const struct frame *frame, const float **sum,
             struct error *error)
{
    *sum = NULL;
    if (hub->missing == everyone(hub))
        hub->bytes = frame->header.size;
    if (!(hub->missing >> rank & 1) || hub->bytes > FRAME_SUM_VALUES * sizeof(float))
        return frame_refuse(frame, error);
    if (!frame_read(frame, hub->parts + (size_t)rank * FRAME_SUM_VALUES, hub->bytes, error))
        return false;
    hub->missing ^= UINT64_C(1) << rank;
    if (hub->missing)
        return true;

    for (size_t other = 1; other < hub->ranks; other++) {
        for (size_t i = 0; i < hub->bytes / sizeof(float); i++)
            hub->parts[i] += hub->parts[other * FRAME_SUM_VALUES + i];
    }
    hub_reset(hub);
    *sum = hub->parts;
    return true;
}
