/* Percentiles of timings. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline int samples_compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Sorts the samples. */
static inline double samples_percentile_us(uint64_t *samples_ns, size_t count, double percent)
{
    qsort(samples_ns, count, sizeof *samples_ns, samples_compare);
    return (double)samples_ns[(size_t)((double)(count - 1) * percent / 100)] / 1000;
}
