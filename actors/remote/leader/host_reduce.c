/* Adds the other ranks' partial sums into rank 0's. */
#include "actors/remote/leader/host_reduce.h"

#include <string.h>

static uint64_t all_ranks_mask(const struct host_reduce *reduce)
{
    return UINT64_MAX >> (64 - reduce->ranks);
}

bool host_reduce_init(struct host_reduce *reduce, struct arena *arena, uint32_t ranks)
{
    reduce->ranks = ranks;
    reduce->parts =
        arena_new(arena, (size_t)ranks * FRAME_ALL_REDUCE_VALUES, sizeof *reduce->parts);
    host_reduce_reset(reduce);
    return reduce->parts;
}

void host_reduce_reset(struct host_reduce *reduce)
{
    reduce->missing = all_ranks_mask(reduce);
}

uint64_t host_reduce_arrived(const struct host_reduce *reduce)
{
    return all_ranks_mask(reduce) & ~reduce->missing;
}

bool host_reduce_add(struct host_reduce *reduce, uint32_t tp_rank, const struct frame *frame,
                     const float **sum, struct error *error)
{
    *sum = NULL;
    if (reduce->missing == all_ranks_mask(reduce))
        reduce->bytes = frame->header.size;
    if (!(reduce->missing >> tp_rank & 1) ||
        reduce->bytes > FRAME_ALL_REDUCE_VALUES * sizeof(float))
        return frame_reject(frame, error);
    if (!frame_read(frame, reduce->parts + (size_t)tp_rank * FRAME_ALL_REDUCE_VALUES, reduce->bytes,
                    error))
        return false;
    reduce->missing ^= UINT64_C(1) << tp_rank;
    if (reduce->missing)
        return true;

    for (size_t other = 1; other < reduce->ranks; other++) {
        for (size_t i = 0; i < reduce->bytes / sizeof(float); i++)
            reduce->parts[i] += reduce->parts[other * FRAME_ALL_REDUCE_VALUES + i];
    }
    host_reduce_reset(reduce);
    *sum = reduce->parts;
    return true;
}
