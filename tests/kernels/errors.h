/* How far logprobs are from the reference's, and how far they may be. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* With float32 activations, the largest error allowed in any logprob. */
#define FLOAT32_TOLERANCE 1e-4
/* With coarser activations, the error allowed is this multiple of the error that the same rounding
 * causes in the reference. */
#define ROUNDING_TOLERANCE 2.0

struct errors {
    double largest; /* infinite after a NaN */
    double squares;
    size_t count;
    uint32_t largest_at;
};

struct tolerance {
    double largest;
    double rms;
};

static inline void errors_add(struct errors *errors, double error, uint32_t at)
{
    error = isnan(error) ? INFINITY : fabs(error);
    if (error > errors->largest) {
        errors->largest = error;
        errors->largest_at = at;
    }
    errors->squares += error * error;
    errors->count++;
}

static inline double errors_rms(const struct errors *errors)
{
    return sqrt(errors->squares / (double)errors->count);
}

/* `rounding` is empty in float32. */
static inline struct tolerance tolerance_of(const struct errors *rounding)
{
    double largest = fmax(FLOAT32_TOLERANCE, ROUNDING_TOLERANCE * rounding->largest);
    return (struct tolerance){largest, rounding->count ? ROUNDING_TOLERANCE * errors_rms(rounding)
                                                       : largest};
}

static inline bool errors_are_within(const struct errors *errors, struct tolerance allowed)
{
    return isfinite(allowed.largest) && errors->largest <= allowed.largest &&
           errors_rms(errors) <= allowed.rms;
}
