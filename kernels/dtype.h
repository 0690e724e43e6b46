/* The number formats that weights are stored and computed in. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/host_device.h"

enum dtype {
    DTYPE_FLOAT32,
    DTYPE_FLOAT16,
    DTYPE_BFLOAT16,
    DTYPE_LAST = DTYPE_BFLOAT16,
};

HOST_DEVICE size_t dtype_bytes(enum dtype dtype)
{
    return dtype == DTYPE_FLOAT32 ? 4 : 2;
}

static inline const char *dtype_name(enum dtype dtype)
{
    if (dtype == DTYPE_FLOAT32)
        return "float32";
    return dtype == DTYPE_FLOAT16 ? "float16" : "bfloat16";
}

/* One element of an array at any alignment. It is for loading, and too slow for a kernel. */
HOST_DEVICE float dtype_read(enum dtype dtype, const uint8_t *array, uint64_t index)
{
    const uint8_t *at = array + index * dtype_bytes(dtype);
    uint32_t bits = at[0] | (uint32_t)at[1] << 8;
    if (dtype == DTYPE_FLOAT16) {
        int exponent = (int)(bits >> 10 & 31);
        float fraction = (float)(bits & 1023);
        float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
        if (exponent == 31)
            size = fraction > 0 ? NAN : INFINITY;
        return bits >> 15 ? -size : size;
    }
    bits = dtype == DTYPE_BFLOAT16 ? bits << 16 : bits | (at[2] | (uint32_t)at[3] << 8) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
