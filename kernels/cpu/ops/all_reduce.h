/* All-reduces rows over the ranks of a group. Whole rows are summed, padding included, so a rank
 * clears its rows before it fills its own columns. */
#pragma once

#include <string.h>

#include "kernels/cpu/state.h"

static inline void rows_clear(struct rows rows, uint32_t count)
{
    memset(rows.values, 0, count * rows.stride * sizeof *rows.values);
}

static inline void rows_all_reduce(const struct cpu *cpu, struct rows rows, uint32_t count)
{
    const struct collective *collective = &cpu->config.collective;
    collective->all_reduce(collective->context, rows.values, count * rows.stride);
}
