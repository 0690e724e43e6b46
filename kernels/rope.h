/* The variants of OP_ROPE_STORE, which both back ends read. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "kernels/host_device.h"

/* Zeros mean none. */
struct rope_variant {
    uint32_t values_are_keys;   /* in[0] has no v, and v is k as it was before its norm */
    uint32_t normalizes_values; /* each head of v becomes rms(v) */
    /* Once rotated, q is multiplied by 1 + query_gain * ln(1 + floor(position / gain_period)). */
    float query_gain;
    uint32_t gain_period;
};

/* Only for a variant that has a query_gain. */
HOST_DEVICE float rope_query_factor(struct rope_variant variant, uint32_t position)
{
    uint32_t periods = position / variant.gain_period;
    return 1 + variant.query_gain * log1pf((float)periods);
}
