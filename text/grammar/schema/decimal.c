/* Converts numbers with printf. Only the digits of its text are read, so the locale's decimal point
 * does not matter. */
#include "text/grammar/schema/decimal.h"

#include <stdio.h>
#include <stdlib.h>

/* Reads D.DDDeX, or else a whole number that has `whole_digits` digits. */
static struct decimal decimal_read(const char *text, int whole_digits)
{
    struct decimal d = {.exponent = whole_digits - 1};
    const char *at = text;
    for (; *at && *at != 'e'; at++) {
        if (*at >= '0' && *at <= '9')
            d.digits[d.count++] = *at;
    }
    if (*at)
        d.exponent = (int)strtol(at + 1, NULL, 10);
    while (d.count > 0 && d.digits[d.count - 1] == '0')
        d.digits[--d.count] = '\0';
    return d;
}

struct decimal decimal_shortest(double magnitude)
{
    char text[48];
    int digits = magnitude < DBL_MIN ? 1 : DBL_DIG;
    do
        snprintf(text, sizeof text, "%.*e", digits - 1, magnitude);
    while (strtod(text, NULL) != magnitude && digits++ < DBL_DECIMAL_DIG);
    return decimal_read(text, 0);
}

struct decimal decimal_from(long double magnitude)
{
    char text[DBL_MAX_10_EXP + 2];
    if (magnitude < 0x1p53L)
        return decimal_shortest((double)magnitude);
    return decimal_read(text, snprintf(text, sizeof text, "%.0Lf", magnitude));
}
