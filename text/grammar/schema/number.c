/* A number's digits are compared with each bound's until they differ. The digits after that are
 * free, and are only counted. */
#include "text/grammar/schema/number.h"

#include <math.h>

#include "runtime/integer.h"
#include "text/grammar/schema/decimal.h"
#include "text/grammar/schema/multiple.h"

/* A number without an exponent is 0 or lies between these. A larger bound raises PLAIN_GREATEST. */
#define PLAIN_GREATEST 1e40
#define PLAIN_SMALLEST 1e-30

enum {
    MAX_FREE_DECIMALS = 40,
    MAX_EXPONENT_ZEROS = 2, /* leading zeros in an exponent */
    MAX_FREE_EXPONENT = 99, /* the largest exponent after a mantissa that is not D.DDD */
    EFFORT_PER_DECIMAL = 16,
};

/* The nodes through which free digits lead to one exit. The counter must be set on the way into a
 * run. */
struct digits {
    struct grammar_builder *builder;
    uint32_t exit;
    bool has_fraction;
    uint32_t whole_run;
    uint32_t whole_end;
    uint32_t fraction_run;
};

/* Takes digits up to `highest`, as many as the counter says, and leaves by `to`. */
static uint32_t run_node(struct grammar_builder *builder, char highest, uint32_t to)
{
    uint32_t run = builder_node(builder);
    builder_bytes(builder, builder_then(builder, run, EDGE_COUNT, 0), run, '0', (uint8_t)highest);
    builder_edge(builder, (struct grammar_edge){run, to, .kind = EDGE_IF_ENOUGH});
    return run;
}

static void run_enter(struct grammar_builder *builder, uint32_t from, uint32_t run, int min,
                      int max)
{
    builder_skip(builder, builder_then_counter(builder, from, (uint32_t)min, (uint32_t)max), run);
}

static struct digits digits_make(struct grammar_builder *builder, uint32_t exit, bool has_fraction)
{
    struct digits d = {builder, exit, has_fraction, .whole_end = builder_node(builder)};
    d.whole_run = run_node(builder, '9', d.whole_end);
    builder_skip(builder, d.whole_end, exit);
    if (has_fraction) {
        d.fraction_run = run_node(builder, '9', exit);
        run_enter(builder, builder_then_text(builder, d.whole_end, "."), d.fraction_run, 1,
                  MAX_FREE_DECIMALS);
    }
    return d;
}

/* A node from which all digits are free, starting with that for a power of ten. */
static uint32_t free_node(const struct digits *d, int power)
{
    if (power == -1)
        return d->whole_end;
    uint32_t node = builder_node(d->builder);
    if (power >= 0)
        run_enter(d->builder, node, d->whole_run, power + 1, power + 1);
    else
        run_enter(d->builder, node, d->fraction_run, 0, MAX_FREE_DECIMALS);
    return node;
}

static void digit_add(const struct digits *d, uint32_t from, uint32_t to, int low, int high)
{
    builder_bytes(d->builder, from, to, (uint8_t)('0' + low), (uint8_t)('0' + high));
}

/* The node before the digit for a power of ten. A bound is NULL once the digits so far have put the
 * number on the right side of it.
 * NOLINTNEXTLINE(misc-no-recursion): once for each digit of a bound */
static uint32_t bounded_node(const struct digits *d, int power, const struct decimal *min,
                             const struct decimal *max)
{
    struct grammar_builder *builder = d->builder;
    min = min && !decimal_has_ended(min, power) ? min : NULL;
    if (!min && !max)
        return free_node(d, power);
    uint32_t node = builder_node(builder);
    if (power < 0 && !min)
        builder_skip(builder, node, d->exit);
    if ((power < 0 && !d->has_fraction) || builder_has_failed(builder))
        return node;
    uint32_t from = power == -1 ? builder_then_text(builder, node, ".") : node;
    if (power < 0 && !min && decimal_has_ended(max, power)) {
        run_enter(builder, from, run_node(builder, '0', d->exit), 1, MAX_FREE_DECIMALS);
        return node;
    }
    int low = min ? decimal_digit(min, power) : -1;
    int high = max ? decimal_digit(max, power) : 10;
    if (min)
        digit_add(d, from, bounded_node(d, power - 1, min, low == high ? max : NULL), low, low);
    if (max && high > low)
        digit_add(d, from, bounded_node(d, power - 1, NULL, max), high, high);
    if (high - low > 1)
        digit_add(d, from, free_node(d, power - 1), low + 1, high - 1);
    return node;
}

/* The magnitudes in a range, with no exponent. */
static void plain_add(const struct digits *d, uint32_t from, long double min, long double max)
{
    struct grammar_builder *builder = d->builder;
    if (min > max || !builder_spend(builder, EFFORT_PER_DECIMAL))
        return;
    struct decimal low = decimal_from(min);
    struct decimal high = decimal_from(max);
    int shortest = decimal_top_power(&low);
    int longest = decimal_top_power(&high);
    builder_skip(builder, from,
                 bounded_node(d, shortest, &low, shortest == longest ? &high : NULL));
    if (longest > shortest + 1) {
        uint32_t begun = builder_node(builder);
        digit_add(d, from, begun, 1, 9);
        run_enter(builder, begun, d->whole_run, shortest + 1, longest - 1);
    }
    struct decimal first_of_longest = {"1", 1, longest};
    if (longest > shortest)
        builder_skip(builder, from, bounded_node(d, longest, &first_of_longest, &high));
}

/* A node that takes an exponent within a range, and ends the number. */
static uint32_t exponent_node(struct grammar_builder *builder, int min, int max)
{
    int key[] = {min, max};
    uint32_t node;
    if (!builder_shared_node(builder, SHARED_NUMBER, key, sizeof key, &node))
        return node;
    uint32_t marked = builder_then_text(builder, node, "e");
    builder_bytes(builder, node, marked, 'E', 'E');
    uint32_t signs[] = {builder_then_text(builder, marked, "+"),
                        builder_then_text(builder, marked, "-")};
    builder_skip(builder, marked, signs[0]);
    struct digits d = digits_make(builder, GRAMMAR_END, false);
    for (int i = 0; i < 2; i++) {
        uint32_t padded = builder_node(builder);
        run_enter(builder, signs[i], run_node(builder, '0', padded), 0, MAX_EXPONENT_ZEROS);
        plain_add(&d, padded, MAX(i ? -max : min, 0), i ? -min : max);
    }
    return node;
}

/* Matches D.DDD within the bounds, either of which may be NULL, and then an exponent. */
static void mantissas_add(struct grammar_builder *builder, uint32_t from, const struct decimal *min,
                          const struct decimal *max, uint32_t exponent)
{
    static const struct decimal one = {"1", 1, 0};
    struct digits d = digits_make(builder, exponent, true);
    builder_skip(builder, from, bounded_node(&d, 0, min ? min : &one, max));
}

static void scientific_add(struct grammar_builder *builder, uint32_t from, double min, double max)
{
    if (min > max || !builder_spend(builder, EFFORT_PER_DECIMAL))
        return;
    struct decimal low = decimal_shortest(min);
    struct decimal high = decimal_shortest(max);
    int first = low.exponent;
    int last = high.exponent;
    low.exponent = high.exponent = 0;
    mantissas_add(builder, from, &low, first == last ? &high : NULL,
                  exponent_node(builder, first, first));
    if (last > first + 1)
        mantissas_add(builder, from, NULL, NULL, exponent_node(builder, first + 1, last - 1));
    if (last > first)
        mantissas_add(builder, from, NULL, &high, exponent_node(builder, last, last));
}

static long double plain_max(long double min, long double max)
{
    return fminl(fminl(max, DBL_MAX), fmaxl(PLAIN_GREATEST, 1000 * min));
}

/* The nearest double to a bound that is not outside it. */
static double bound_round(long double bound, double inward)
{
    double rounded = (double)bound;
    return (inward > 0 ? rounded < bound : rounded > bound) ? nextafter(rounded, inward) : rounded;
}

/* A number with a point or an exponent is read as a double, and one without them exactly. */
static void magnitudes_add(struct grammar_builder *builder, uint32_t from, long double min,
                           long double max, bool is_integer)
{
    if (min > max)
        return;
    double low = bound_round(min, INFINITY);
    double high = bound_round(max, -INFINITY);
    if (is_integer || low != min || high != max) {
        struct digits whole = digits_make(builder, GRAMMAR_END, false);
        plain_add(&whole, from, ceill(min), floorl(plain_max(min, max)));
    }
    if (is_integer)
        return;
    uint32_t exit = builder_node(builder);
    builder_skip(builder, exit, GRAMMAR_END);
    if (low == 0 && isinf(high))
        builder_skip(builder, exit, exponent_node(builder, -MAX_FREE_EXPONENT, MAX_FREE_EXPONENT));
    struct digits d = digits_make(builder, exit, true);
    plain_add(&d, from, low > 0 ? fmax(low, PLAIN_SMALLEST) : 0,
              high < PLAIN_SMALLEST ? 0 : bound_round(plain_max(low, high), -INFINITY));
    scientific_add(builder, from, fmax(low, DBL_TRUE_MIN), fmin(high, DBL_MAX));
}

uint32_t number_rule(struct grammar_builder *builder, struct number_form form)
{
    if (form.is_integer) {
        form.min = ceill(form.min);
        form.max = floorl(form.max);
    }
    /* A long double has padding, so each bound goes into the key as two doubles. */
    double min = (double)form.min;
    double max = (double)form.max;
    double min_rest = isinf(min) ? 0 : (double)(form.min - min);
    double max_rest = isinf(max) ? 0 : (double)(form.max - max);
    double key[] = {form.is_integer, form.step, min, min_rest, max, max_rest};
    uint32_t rule;
    if (!builder_shared_node(builder, SHARED_NUMBER, key, sizeof key, &rule))
        return rule;
    if (form.step > 0 && form.step != 1) {
        multiple_add(builder, rule, form);
        return rule;
    }
    bool is_integer = form.is_integer || form.step == 1;
    magnitudes_add(builder, rule, fmaxl(form.min, 0), form.max, is_integer);
    if (form.min < 0)
        magnitudes_add(builder, builder_then_text(builder, rule, "-"), fmaxl(-form.max, is_integer),
                       -form.min, is_integer);
    return rule;
}
