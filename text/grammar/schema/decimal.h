/* A magnitude as decimal digits, so that it can be compared with a text one digit at a time. */
#pragma once

#include <float.h>
#include <stdbool.h>

/* The value is D.DDD times ten to the exponent. Zero has no digits. */
struct decimal {
    char digits[DBL_MAX_10_EXP + 16]; /* neither the first nor the last is 0 */
    int count;
    int exponent;
};

/* Uses the fewest digits that read back as the same double. */
struct decimal decimal_shortest(double magnitude);
/* As decimal_shortest, but exact from 2^53 up, where a whole number need not be a double. */
struct decimal decimal_from(long double magnitude);

/* The digit that stands for a power of ten. */
static inline int decimal_digit(const struct decimal *d, int power)
{
    int at = d->exponent - power;
    return at >= 0 && at < d->count ? d->digits[at] - '0' : 0;
}

/* Whether the digits from a power of ten down are all 0. */
static inline bool decimal_has_ended(const struct decimal *d, int power)
{
    return d->count == 0 || d->exponent - power >= d->count;
}

/* The power of ten of the first digit that is written when there is no exponent. */
static inline int decimal_top_power(const struct decimal *d)
{
    return d->exponent > 0 ? d->exponent : 0;
}
