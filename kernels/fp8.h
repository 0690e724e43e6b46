/* FP8 in its E4M3 form: a sign, 4 bits of exponent and 3 of fraction, with no infinity.
 * Every back end rounds a run of values in one way: code = fp8_round(value * (1 / scale)), where
 * scale = fp8_scale(the largest magnitude in the run). The code then stands for its value * scale.
 *
 * A row of weights is rounded only once, so it can try FP8_FITS scales. It takes the one with the
 * least fp8_fit_cost, and the first of equals.
 */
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

/* NaN if `largest` is not finite, so that no code can hide a fault. */
HOST_DEVICE float fp8_scale(float largest)
{
    return isfinite(largest) ? fmaxf(largest, 0x1p-100F) / FP8_MAX : NAN;
}

/* To the nearest, ties to even, and no further than FP8_MAX. */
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

/* Each fit gives the largest magnitude a code of its own, which holds it exactly. */
HOST_DEVICE float fp8_fit_top(uint32_t fit)
{
    return fp8_value((uint8_t)(FP8_NAN - 1 - fit));
}

HOST_DEVICE float fp8_fit_scale(float largest, uint32_t fit)
{
    return isfinite(largest) ? fmaxf(largest, 0x1p-100F) / fp8_fit_top(fit) : NAN;
}

/* The square of what rounding value * (1 / scale) loses. It is a whole number, so that a row's sum
 * is the same in any order. */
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
