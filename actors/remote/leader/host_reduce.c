/* Sums into rank 0's part. */
#include "actors/remote/leader/host_reduce.h"

#include <string.h>

static uint64_t everyone(const struct adder *adder)
{
    return UINT64_MAX >> (64 - adder->ranks);
}

bool adder_init(struct adder *adder, struct arena *arena, uint32_t ranks)
{
    adder->ranks = ranks;
    adder->parts = arena_new(arena, (size_t)ranks * FRAME_SUM_VALUES, sizeof *adder->parts);
    adder_reset(adder);
    return adder->parts;
}

void adder_reset(struct adder *adder)
{
    adder->missing = everyone(adder);
}

bool adder_add(struct adder *adder, uint32_t rank, const struct frame *frame, const float **sum,
               struct error *error)
{
    *sum = NULL;
    if (adder->missing == everyone(adder))
        adder->bytes = frame->header.size;
    if (!(adder->missing >> rank & 1) || adder->bytes > FRAME_SUM_VALUES * sizeof(float))
        return frame_refuse(frame, error);
    if (!frame_read(frame, adder->parts + (size_t)rank * FRAME_SUM_VALUES, adder->bytes, error))
        return false;
    adder->missing ^= UINT64_C(1) << rank;
    if (adder->missing)
        return true;

    for (size_t other = 1; other < adder->ranks; other++) {
        for (size_t i = 0; i < adder->bytes / sizeof(float); i++)
            adder->parts[i] += adder->parts[other * FRAME_SUM_VALUES + i];
    }
    adder_reset(adder);
    *sum = adder->parts;
    return true;
}
