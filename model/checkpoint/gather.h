/* Copies a matrix whose elements lie at any even steps, so that its rows are contiguous. This
 * transposes a matrix, or takes one out of several that are interleaved. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct gather {
    const char *source;
    size_t row_step_bytes;
    size_t column_step_bytes;
    char *target;
    size_t target_row_bytes;
    size_t element_bytes;
    uint32_t rows;
    uint32_t columns;
};

void gather_run(struct gather gather, uint32_t threads);
