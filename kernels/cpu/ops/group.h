/* Rows that are a sum over the group's ranks. For a lone rank, neither call does anything.
 * Rows are summed whole, so what a rank does not fill, padding included, must be zero. */
#pragma once

#include <string.h>

#include "kernels/cpu/state.h"

static inline bool cpu_is_in_group(const struct cpu *cpu)
{
    return cpu->config.collective.all_reduce;
}

static inline void group_rows_clear(const struct cpu *cpu, struct rows rows, uint32_t count)
{
    if (cpu_is_in_group(cpu))
        memset(rows.values, 0, count * rows.stride * sizeof *rows.values);
}

static inline void group_rows_all_reduce(const struct cpu *cpu, struct rows rows, uint32_t count)
{
    const struct collective *collective = &cpu->config.collective;
    if (cpu_is_in_group(cpu))
        collective->all_reduce(collective->context, rows.values, count * rows.stride);
}
