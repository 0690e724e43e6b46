/* The C library does the rounding. Its decimal point depends on the locale, so strtod is never
 * given a point, and the one that printf writes is never kept. */
#include "text/template/values/numeral.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    REAL_MAX_DIGITS = 17,
    REAL_MAX_WHOLE_DIGITS = 309,
    EXPONENT_CLAMP = 1000 * 1000 * 1000,
};

/* digits * 10^exponent */
struct decimal {
    int64_t digits;
    int exponent;
};

static int digit_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    digit |= 0x20;
    return digit >= 'a' && digit <= 'z' ? digit - 'a' + 10 : INT_MAX;
}

void numeral_overflow(struct sandbox *box)
{
    sandbox_fail(box, "integers beyond 64 bits are not supported");
}

struct numeral numeral_of_integer(int64_t integer)
{
    struct numeral numeral;
    snprintf(numeral.text, sizeof numeral.text, "%" PRId64, integer);
    return numeral;
}

static struct decimal decimal_nearest(double magnitude, int digit_count)
{
    char text[64];
    snprintf(text, sizeof text, "%.*e", digit_count - 1, magnitude);
    const char *exponent = strrchr(text, 'e');
    struct decimal decimal = {0, atoi(exponent + 1) - (digit_count - 1)};
    for (const char *at = text; at < exponent; at++)
        if (digit_value(*at) < 10)
            decimal.digits = decimal.digits * 10 + digit_value(*at);
    return decimal;
}

static double decimal_value(struct decimal decimal)
{
    char text[64];
    snprintf(text, sizeof text, "%" PRId64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL);
}

static struct decimal decimal_shortest(double magnitude)
{
    for (int count = 1; count < REAL_MAX_DIGITS; count++) {
        struct decimal decimal = decimal_nearest(magnitude, count);
        double nearest = decimal_value(decimal);
        if (nearest == magnitude)
            return decimal;
        /* The gap above a power of two is twice the gap below, so the next decimal up may still
         * read back. */
        decimal.digits++;
        if (nearest < magnitude && decimal_value(decimal) == magnitude)
            return decimal;
    }
    return decimal_nearest(magnitude, REAL_MAX_DIGITS);
}

static const char *special_name(double real)
{
    if (isnan(real))
        return "nan";
    return real < 0 ? "-inf" : "inf";
}

struct numeral numeral_of_real(double real)
{
    static const char zeros[] = "0000000000000000";
    struct numeral numeral = {"-"};
    if (!isfinite(real)) {
        snprintf(numeral.text, sizeof numeral.text, "%s", special_name(real));
        return numeral;
    }
    struct decimal decimal = decimal_shortest(fabs(real));
    char digits[REAL_MAX_DIGITS + 4];
    int count = snprintf(digits, sizeof digits, "%" PRId64, decimal.digits);
    int point = count + decimal.exponent;

    char text[80];
    if (point > 16 || point < -3)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 point - 1);
    else if (point <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -point, zeros, digits);
    else if (point >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
    snprintf(numeral.text, sizeof numeral.text, "%s%.30s", signbit(real) ? "-" : "", text);
    return numeral;
}

struct str numeral_to_precision(struct sandbox *box, double real, char style, int precision)
{
    if (!isfinite(real))
        return str_of(special_name(real));
    size_t size = REAL_MAX_WHOLE_DIGITS + precision + sizeof(struct numeral);
    char *text = sandbox_new(box, size, 1);
    sandbox_spend(box, size);
    snprintf(text, size, style == 'f' ? "%.*f" : style == 'e' ? "%.*e" : "%.*g", precision, real);

    char *point = text + strspn(text, "-0123456789");
    if (*point && *point != 'e') {
        const char *fraction = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return str_of(text);
}

size_t numeral_digits_end(struct str s, size_t at, int base)
{
    while (digit_value(str_peek(s, at)) < base) {
        at++;
        at += str_peek(s, at) == '_' && digit_value(str_peek(s, at + 1)) < base;
    }
    return at;
}

int numeral_prefix_base(struct str s)
{
    if (str_peek(s, 0) != '0' || !str_peek_in(s, 1, "bBoOxX"))
        return 0;
    return str_peek_in(s, 1, "bB") ? 2 : str_peek_in(s, 1, "oO") ? 8 : 16;
}

/* Takes a sign off the front, and returns -1 or 1. */
static int sign_take(struct str *s)
{
    int sign = str_peek(*s, 0) == '-' ? -1 : 1;
    *s = str_from(*s, str_peek_in(*s, 0, "+-"));
    return sign;
}

bool numeral_read_integer(struct sandbox *box, struct str s, int base, int64_t *integer)
{
    sandbox_spend(box, s.size);
    int sign = sign_take(&s);
    int named = numeral_prefix_base(s);
    if (named && (base == 0 || base == named)) {
        s = str_from(s, 2);
        base = named;
    }
    base = base ? base : 10;
    if (s.size == 0 || numeral_digits_end(s, 0, base) != s.size)
        return false;

    *integer = 0;
    for (size_t at = 0; at < s.size; at++) {
        if (s.bytes[at] == '_')
            continue;
        if (__builtin_mul_overflow(*integer, base, integer) ||
            __builtin_add_overflow(*integer, sign * digit_value(s.bytes[at]), integer))
            numeral_overflow(box);
    }
    return true;
}

/* Moves a run of digits from the front of `s` to the end of `digits`, and counts them. */
static size_t digits_take(struct str *s, char *digits)
{
    size_t end = numeral_digits_end(*s, 0, 10);
    size_t count = 0;
    digits += strlen(digits);
    for (size_t at = 0; at < end; at++)
        if (s->bytes[at] != '_')
            digits[count++] = s->bytes[at];
    *s = str_from(*s, end);
    return count;
}

bool numeral_read_real(struct sandbox *box, struct str s, double *real)
{
    sandbox_spend(box, s.size);
    int sign = sign_take(&s);
    if (str_is(s, "inf") || str_is(s, "Infinity") || str_is(s, "nan") || str_is(s, "NaN")) {
        *real = str_peek_in(s, 0, "iI") ? sign * INFINITY : NAN;
        return true;
    }
    char *text = sandbox_new(box, s.size + sizeof(struct numeral), 1);
    size_t count = digits_take(&s, text);
    int64_t exponent = 0;
    if (str_peek(s, 0) == '.') {
        s = str_from(s, 1);
        size_t fraction = digits_take(&s, text);
        count += fraction;
        exponent = -(int64_t)fraction;
    }
    int64_t written = 0;
    if (count == 0 || (s.size && !(str_peek_in(s, 0, "eE") &&
                                   numeral_read_integer(box, str_from(s, 1), 10, &written))))
        return false;
    exponent += MAX(MIN(written, EXPONENT_CLAMP), -EXPONENT_CLAMP);
    snprintf(text + count, sizeof(struct numeral), "e%" PRId64, exponent);
    *real = sign * strtod(text, NULL);
    return true;
}
