/* FP8 in its E4M3 form: a sign, 4 bits of exponent and 3 of fraction, with no infinity.
 * Every back end rounds a run of values in one way: code = fp8_round(value * (1 / scale)), where
 * scale = fp8_scale(the largest magnitude in the run). The code then stands for its value * scale.
 *
 * A row of weights is rounded only once, so there is time to try FP8_FITS scales. The row takes the
 * scale with the least fp8_fit_cost, or the first of several that tie. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/host_device.h"

#define FP8_MAX 448.0F

enum {
    FP8_NAN = 0x7F, /* with either sign */
    FP8_FITS = 8,
};

/* Returns NaN if `largest` is not finite, so that saturated codes cannot hide an overflow. */
HOST_DEVICE float fp8_scale(float largest)
{
    return isfinite(largest) ? fmaxf(largest, 0x1p-100F) / FP8_MAX : NAN;
}

/* Rounds to the nearest code, with ties to even, and saturates at FP8_MAX. */
HOST_DEVICE uint8_t fp8_round(float value)
{
    if (isnan(value))
        return FP8_NAN;
    uint32_t sign = signbit(value) ? 0x80 : 0;
    float magnitude = fminf(fabsf(value), FP8_MAX);
    if (magnitude < 0x1p-6F)
        return (uint8_t)(sign | (uint32_t)rintf(magnitude * 0x1p9F));
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits += 0x7FFFF + (bits >> 20 & 1);
    return (uint8_t)(sign | ((bits >> 20) - ((127 - 7) << 3)));
}

HOST_DEVICE float fp8_value(uint8_t code)
{
    uint32_t magnitude = code & 0x7F;
    uint32_t bits = (magnitude + ((127 - 7) << 3)) << 20;
    float value;
    memcpy(&value, &bits, sizeof value);
    if (magnitude < 8)
        value = (float)magnitude * 0x1p-9F;
    if (magnitude == FP8_NAN)
        value = NAN;
    return code & 0x80 ? -value : value;
}

/* The value that a fit maps the row's largest magnitude to. Each fit uses a different code, and
 * holds that magnitude exactly. */
HOST_DEVICE float fp8_fit_top(uint32_t fit)
{
    return fp8_value((uint8_t)(FP8_NAN - 1 - fit));
}

HOST_DEVICE float fp8_fit_scale(float largest, uint32_t fit)
{
    return isfinite(largest) ? fmaxf(largest, 0x1p-100F) / fp8_fit_top(fit) : NAN;
}

/* The squared error of rounding `scaled`, which is value * (1 / scale). The error is an integer, so
 * that a row's sum is the same in any order. */
HOST_DEVICE uint32_t fp8_squared_error(float scaled)
{
    float magnitude = fminf(fabsf(scaled), FP8_MAX);
    int32_t difference =
        (int32_t)(fp8_value(fp8_round(magnitude)) * 64) - (int32_t)(magnitude * 64);
    return (uint32_t)(difference * difference);
}

HOST_DEVICE double fp8_fit_cost(uint64_t squared_errors, uint32_t fit)
{
    return (double)squared_errors / (fp8_fit_top(fit) * fp8_fit_top(fit));
}
