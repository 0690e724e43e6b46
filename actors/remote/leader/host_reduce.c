/* Sums into rank 0's part. */
#include "actors/remote/leader/host_reduce.h"

#include <string.h>

static uint64_t everyone(const struct host_reduce *host_reduce)
{
    return UINT64_MAX >> (64 - host_reduce->ranks);
}

bool host_reduce_init(struct host_reduce *host_reduce, struct arena *arena, uint32_t ranks)
{
    host_reduce->ranks = ranks;
    host_reduce->parts =
        arena_new(arena, (size_t)ranks * FRAME_ALL_REDUCE_VALUES, sizeof *host_reduce->parts);
    host_reduce_reset(host_reduce);
    return host_reduce->parts;
}

void host_reduce_reset(struct host_reduce *host_reduce)
{
    host_reduce->missing = everyone(host_reduce);
}

bool host_reduce_add(struct host_reduce *host_reduce, uint32_t rank, const struct frame *frame,
                     const float **sum, struct error *error)
{
    *sum = NULL;
    if (host_reduce->missing == everyone(host_reduce))
        host_reduce->bytes = frame->header.size;
    if (!(host_reduce->missing >> rank & 1) ||
        host_reduce->bytes > FRAME_ALL_REDUCE_VALUES * sizeof(float))
        return frame_refuse(frame, error);
    if (!frame_read(frame, host_reduce->parts + (size_t)rank * FRAME_ALL_REDUCE_VALUES,
                    host_reduce->bytes, error))
        return false;
    host_reduce->missing ^= UINT64_C(1) << rank;
    if (host_reduce->missing)
        return true;

    for (size_t other = 1; other < host_reduce->ranks; other++) {
        for (size_t i = 0; i < host_reduce->bytes / sizeof(float); i++)
            host_reduce->parts[i] += host_reduce->parts[other * FRAME_ALL_REDUCE_VALUES + i];
    }
    host_reduce_reset(host_reduce);
    *sum = host_reduce->parts;
    return true;
}
