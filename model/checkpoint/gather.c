/* Copies in square tiles, so that each cache line of a transposed source is loaded once. */
#include "model/checkpoint/gather.h"

#include <stdatomic.h>
#include <string.h>

#include "model/checkpoint/workers.h"
#include "runtime/integer.h"

enum {
    TILE_SIDE = 64,
};

struct job {
    struct gather gather;
    atomic_size_t next_row;
};

/* It is inlined, so that a constant `element_bytes` makes each copy one move. */
static inline __attribute__((always_inline)) void tiles_copy(struct gather gather, size_t first_row,
                                                             size_t element_bytes)
{
    size_t end_row = MIN(first_row + TILE_SIDE, gather.rows);
    for (size_t first = 0; first < gather.columns; first += TILE_SIDE) {
        size_t end = MIN(first + TILE_SIDE, gather.columns);
        for (size_t row = first_row; row < end_row; row++) {
            const char *source = gather.source + row * gather.row_step_bytes;
            char *target = gather.target + row * gather.target_row_bytes;
            for (size_t column = first; column < end; column++)
                memcpy(target + column * element_bytes, source + column * gather.column_step_bytes,
                       element_bytes);
        }
    }
}

static void *tasks_run(void *argument)
{
    struct job *job = argument;
    size_t row;
    while ((row = atomic_fetch_add(&job->next_row, TILE_SIDE)) < job->gather.rows) {
        if (job->gather.element_bytes == 2)
            tiles_copy(job->gather, row, 2);
        else if (job->gather.element_bytes == 4)
            tiles_copy(job->gather, row, 4);
        else
            tiles_copy(job->gather, row, job->gather.element_bytes);
    }
    return NULL;
}

void gather_run(struct gather gather, uint32_t threads)
{
    struct job job = {.gather = gather};
    workers_run(tasks_run, &job, gather.element_bytes * gather.rows * gather.columns, threads);
}
