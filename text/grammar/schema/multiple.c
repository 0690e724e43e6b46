/* A multiple is a whole count of units, such as hundredths, with no exponent. Each node stands for
 * the number of digits left, the range that they must lie in, and the remainder so far. */
#include "text/grammar/schema/multiple.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    MAX_DIGITS = 18,
    MAX_STEP = 4096, /* in units */
};

struct digits {
    struct grammar_builder *builder;
    uint32_t decimals;
    uint32_t step;
    uint32_t *free_nodes; /* shared nodes with no range, by digits left and remainder */
};

static int64_t power_of_ten(uint32_t exponent)
{
    int64_t power = 1;
    while (exponent-- > 0)
        power *= 10;
    return power;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each digit */
static uint32_t digits_node(const struct digits *d, uint32_t left, int64_t min, int64_t max,
                            uint32_t remainder)
{
    int64_t span = power_of_ten(left);
    uint32_t *known =
        min == 0 && max == span - 1 ? &d->free_nodes[left * d->step + remainder] : NULL;
    if (known && *known)
        return *known;
    uint32_t node = builder_node(d->builder);
    if (known)
        *known = node;
    if (left <= d->decimals && min == 0 && remainder * (span % d->step) % d->step == 0)
        builder_skip(d->builder, node, GRAMMAR_END); /* the rest are zeros */
    if (left == 0 || builder_has_failed(d->builder))
        return node;

    uint32_t from = left == d->decimals ? builder_then_text(d->builder, node, ".") : node;
    int64_t unit = span / 10;
    for (int64_t digit = min / unit; digit <= max / unit; digit++) {
        uint32_t to =
            digits_node(d, left - 1, MAX(min - digit * unit, 0), MIN(max - digit * unit, unit - 1),
                        (uint32_t)((10 * (int64_t)remainder + digit) % d->step));
        builder_bytes(d->builder, from, to, (uint8_t)('0' + digit), (uint8_t)('0' + digit));
    }
    return node;
}

static void magnitudes_add(const struct digits *d, uint32_t from, int64_t min, int64_t max)
{
    for (uint32_t count = d->decimals + 1; count <= MAX_DIGITS; count++) {
        int64_t first = MAX(min, count == d->decimals + 1 ? 0 : power_of_ten(count - 1));
        int64_t last = MIN(max, power_of_ten(count) - 1);
        if (first <= last)
            builder_skip(d->builder, from, digits_node(d, count, first, last, 0));
    }
}

/* The fewest units that reach the bound once parsed. A number with decimals is parsed as a
 * double. */
static int64_t units_at_least(long double bound, uint32_t decimals)
{
    long double scale = (long double)power_of_ten(decimals);
    long double limit = (long double)power_of_ten(MAX_DIGITS);
    int64_t units = (int64_t)fmaxl(fminl(floorl(bound * scale), limit), -limit);
    while (units < limit && (decimals ? (double)(units / scale) : (long double)units) < bound)
        units += 1 + llabs(units) / power_of_ten(MAX_DIGITS - 1) * (decimals > 0);
    return units;
}

static bool step_read(struct digits *d, struct number_form form)
{
    for (uint32_t decimals = 0; decimals < MAX_DIGITS / 2; decimals++) {
        int64_t scale = power_of_ten(decimals);
        double units = round(form.step * (double)scale);
        if (units > MAX_STEP || units / (double)scale != form.step)
            continue;
        d->decimals = form.is_integer ? 0 : decimals;
        d->step = form.is_integer ? 1 : (uint32_t)units;
        while (form.is_integer && d->step * scale % (int64_t)units != 0)
            d->step++;
        return true;
    }
    return false;
}

bool multiple_is_supported(double step)
{
    return step_read(&(struct digits){0}, (struct number_form){.step = step});
}

void multiple_add(struct grammar_builder *builder, uint32_t from, struct number_form form)
{
    struct digits d = {.builder = builder};
    step_read(&d, form);
    size_t count = (size_t)(MAX_DIGITS + 1) * d.step;
    if (!builder_spend(builder, count / 16))
        return;
    d.free_nodes = allocator_new(builder->edges.allocator, count, sizeof(uint32_t));
    builder->edges.failed |= !d.free_nodes;
    if (!d.free_nodes)
        return;
    int64_t min = units_at_least(form.min, d.decimals);
    int64_t max = -units_at_least(-form.max, d.decimals);
    magnitudes_add(&d, from, MAX(min, 0), max);
    /* -0.5 has a whole part of 0. */
    magnitudes_add(&d, builder_then_text(builder, from, "-"), MAX(-max, 1), -min);
    allocator_free(builder->edges.allocator, d.free_nodes);
}
