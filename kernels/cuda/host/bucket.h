/* Row counts, grouped so that each group needs one graph and one choice of cuBLASLt algorithm.
 * The buckets end at 1, 2, 4, 8, 16, 24, 32, 40 and so on, four to each doubling. */
#pragma once

#include "runtime/integer.h"

/* The most rows in the bucket that holds `rows`. */
static inline uint64_t bucket_end(uint64_t rows)
{
    uint64_t power = power_of_two_at_least(rows);
    return power <= 8 ? power : round_up(rows, MAX(power / 8, 8));
}

static inline uint32_t bucket_index(uint32_t rows)
{
    uint32_t index = 0;
    for (uint64_t end = 1; end < rows; end = bucket_end(end + 1))
        index++;
    return index;
}
