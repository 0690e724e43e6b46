/* A multiple is a whole count of units, such as hundredths, with no exponent. A node knows
 * how many digits are left, the range that they must lie in, and the remainder so far. */
#include "text/grammar/schema/multiple.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    MOST_DIGITS = 18,
    MOST_STEP = 4096, /* in units */
};

struct digits {
    struct grammar_builder *builder;
    uint32_t decimals;
    uint32_t step;
    uint32_t *free_nodes; /* by digits left and remainder, for those with no range to keep to */
};

static int64_t power_of_ten(uint32_t exponent)
{
    int64_t power = 1;
    while (exponent-- > 0)
        power *= 10;
    return power;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each digit */
static uint32_t digits_node(const struct digits *d, uint32_t left, int64_t least, int64_t most,
                            uint32_t remainder)
{
    int64_t span = power_of_ten(left);
    uint32_t *known =
        least == 0 && most == span - 1 ? &d->free_nodes[left * d->step + remainder] : NULL;
    if (known && *known)
        return *known;
    uint32_t node = builder_node(d->builder);
    if (known)
        *known = node;
    if (left <= d->decimals && least == 0 && remainder * (span % d->step) % d->step == 0)
        builder_skip(d->builder, node, GRAMMAR_END); /* the rest are zeros */
    if (left == 0 || builder_has_failed(d->builder))
        return node;

    uint32_t from = left == d->decimals ? builder_then_text(d->builder, node, ".") : node;
    int64_t unit = span / 10;
    for (int64_t digit = least / unit; digit <= most / unit; digit++) {
        uint32_t to = digits_node(d, left - 1, MAX(least - digit * unit, 0),
                                  MIN(most - digit * unit, unit - 1),
                                  (uint32_t)((10 * (int64_t)remainder + digit) % d->step));
        builder_bytes(d->builder, from, to, (uint8_t)('0' + digit), (uint8_t)('0' + digit));
    }
    return node;
}

static void magnitudes_add(const struct digits *d, uint32_t from, int64_t least, int64_t most)
{
    for (uint32_t count = d->decimals + 1; count <= MOST_DIGITS; count++) {
        int64_t first = MAX(least, count == d->decimals + 1 ? 0 : power_of_ten(count - 1));
        int64_t last = MIN(most, power_of_ten(count) - 1);
        if (first <= last)
            builder_skip(d->builder, from, digits_node(d, count, first, last, 0));
    }
}

/* The fewest units that reach the bound once they are parsed, which for decimals is as a double. */
static int64_t units_at_least(long double bound, uint32_t decimals)
{
    long double scale = (long double)power_of_ten(decimals);
    long double limit = (long double)power_of_ten(MOST_DIGITS);
    int64_t units = (int64_t)fmaxl(fminl(floorl(bound * scale), limit), -limit);
    while (units < limit && (decimals ? (double)(units / scale) : (long double)units) < bound)
        units += 1 + llabs(units) / power_of_ten(MOST_DIGITS - 1) * (decimals > 0);
    return units;
}

static bool step_read(struct digits *d, struct number_form form, struct error *error)
{
    for (uint32_t decimals = 0; decimals < MOST_DIGITS / 2; decimals++) {
        int64_t scale = power_of_ten(decimals);
        double units = round(form.step * (double)scale);
        if (units > MOST_STEP || units / (double)scale != form.step)
            continue;
        d->decimals = form.is_integer ? 0 : decimals;
        d->step = form.is_integer ? 1 : (uint32_t)units;
        while (form.is_integer && d->step * scale % (int64_t)units != 0)
            d->step++;
        return true;
    }
    return error_set(error, TROUPE_UNSUPPORTED,
                     "multipleOf is supported if its digits, without the point, are at most %d",
                     MOST_STEP);
}

bool multiple_add(struct grammar_builder *builder, uint32_t from, struct number_form form,
                  struct error *error)
{
    struct digits d = {.builder = builder};
    if (!step_read(&d, form, error))
        return false;
    size_t count = (size_t)(MOST_DIGITS + 1) * d.step;
    if (!builder_spend(builder, count / 16))
        return true;
    d.free_nodes = allocator_new(builder->edges.allocator, count, sizeof(uint32_t));
    if (!d.free_nodes)
        return error_no_memory(error);
    int64_t least = units_at_least(form.least, d.decimals);
    int64_t most = -units_at_least(-form.most, d.decimals);
    magnitudes_add(&d, from, MAX(least, 0), most);
    /* -0.5 has a whole part of 0. */
    magnitudes_add(&d, builder_then_text(builder, from, "-"), MAX(-most, 1), -least);
    allocator_free(builder->edges.allocator, d.free_nodes);
    return true;
}
