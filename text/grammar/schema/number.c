/* A number's digits are compared with each bound's until they differ. Those that follow are free,
 * and only counted. */
#include "text/grammar/schema/number.h"

#include <math.h>

#include "runtime/integer.h"
#include "text/grammar/schema/decimal.h"
#include "text/grammar/schema/multiple.h"

/* Without an exponent, a number lies between these or is 0. Larger bounds raise the greatest. */
#define PLAIN_GREATEST 1e40
#define PLAIN_SMALLEST 1e-30

enum {
    MOST_FREE_DECIMALS = 40,
    MOST_EXPONENT_ZEROS = 2, /* before its other digits */
    MOST_FREE_EXPONENT = 99, /* after digits that need not be of the form D.DDD */
    EFFORT_PER_DECIMAL = 16,
};

/* The nodes that free digits lead through to one exit. A counter must be set on the way to a run.
 */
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

static void run_enter(struct grammar_builder *builder, uint32_t from, uint32_t run, int least,
                      int most)
{
    builder_skip(builder, builder_then_counter(builder, from, (uint32_t)least, (uint32_t)most),
                 run);
}

static struct digits digits_make(struct grammar_builder *builder, uint32_t exit, bool has_fraction)
{
    struct digits d = {builder, exit, has_fraction, .whole_end = builder_node(builder)};
    d.whole_run = run_node(builder, '9', d.whole_end);
    builder_skip(builder, d.whole_end, exit);
    if (has_fraction) {
        d.fraction_run = run_node(builder, '9', exit);
        run_enter(builder, builder_then_text(builder, d.whole_end, "."), d.fraction_run, 1,
                  MOST_FREE_DECIMALS);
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
        run_enter(d->builder, node, d->fraction_run, 0, MOST_FREE_DECIMALS);
    return node;
}

static void digit_add(const struct digits *d, uint32_t from, uint32_t to, int low, int high)
{
    builder_bytes(d->builder, from, to, (uint8_t)('0' + low), (uint8_t)('0' + high));
}

/* The node before the digit for a power of ten. A bound is NULL once the digits so far have put the
 * number on the right side of it.
 * NOLINTNEXTLINE(misc-no-recursion): once for each digit of a bound */
static uint32_t bounded_node(const struct digits *d, int power, const struct decimal *least,
                             const struct decimal *most)
{
    struct grammar_builder *builder = d->builder;
    least = least && !decimal_has_ended(least, power) ? least : NULL;
    if (!least && !most)
        return free_node(d, power);
    uint32_t node = builder_node(builder);
    if (power < 0 && !least)
        builder_skip(builder, node, d->exit);
    if ((power < 0 && !d->has_fraction) || builder_has_failed(builder))
        return node;
    uint32_t from = power == -1 ? builder_then_text(builder, node, ".") : node;
    if (power < 0 && !least && decimal_has_ended(most, power)) {
        run_enter(builder, from, run_node(builder, '0', d->exit), 1, MOST_FREE_DECIMALS);
        return node;
    }
    int low = least ? decimal_digit(least, power) : -1;
    int high = most ? decimal_digit(most, power) : 10;
    if (least)
        digit_add(d, from, bounded_node(d, power - 1, least, low == high ? most : NULL), low, low);
    if (most && high > low)
        digit_add(d, from, bounded_node(d, power - 1, NULL, most), high, high);
    if (high - low > 1)
        digit_add(d, from, free_node(d, power - 1), low + 1, high - 1);
    return node;
}

/* The magnitudes in a range, with no exponent. */
static void plain_add(const struct digits *d, uint32_t from, long double least, long double most)
{
    struct grammar_builder *builder = d->builder;
    if (least > most || !builder_spend(builder, EFFORT_PER_DECIMAL))
        return;
    struct decimal low = decimal_from(least);
    struct decimal high = decimal_from(most);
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
static uint32_t exponent_node(struct grammar_builder *builder, int least, int most)
{
    int key[] = {least, most};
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
        run_enter(builder, signs[i], run_node(builder, '0', padded), 0, MOST_EXPONENT_ZEROS);
        plain_add(&d, padded, MAX(i ? -most : least, 0), i ? -least : most);
    }
    return node;
}

/* D.DDD within bounds, of which either may be NULL, and then an exponent. */
static void mantissas_add(struct grammar_builder *builder, uint32_t from,
                          const struct decimal *least, const struct decimal *most,
                          uint32_t exponent)
{
    static const struct decimal one = {"1", 1, 0};
    struct digits d = digits_make(builder, exponent, true);
    builder_skip(builder, from, bounded_node(&d, 0, least ? least : &one, most));
}

static void scientific_add(struct grammar_builder *builder, uint32_t from, double least,
                           double most)
{
    if (least > most || !builder_spend(builder, EFFORT_PER_DECIMAL))
        return;
    struct decimal low = decimal_shortest(least);
    struct decimal high = decimal_shortest(most);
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

static long double plain_most(long double least, long double most)
{
    return fminl(fminl(most, DBL_MAX), fmaxl(PLAIN_GREATEST, 1000 * least));
}

/* The nearest double to a bound that is not outside it. */
static double bound_round(long double bound, double inward)
{
    double rounded = (double)bound;
    return (inward > 0 ? rounded < bound : rounded > bound) ? nextafter(rounded, inward) : rounded;
}

/* A number with a point or an exponent is read as a double, and one without them exactly. */
static void magnitudes_add(struct grammar_builder *builder, uint32_t from, long double least,
                           long double most, bool is_integer)
{
    if (least > most)
        return;
    double low = bound_round(least, INFINITY);
    double high = bound_round(most, -INFINITY);
    if (is_integer || low != least || high != most) {
        struct digits whole = digits_make(builder, GRAMMAR_END, false);
        plain_add(&whole, from, ceill(least), floorl(plain_most(least, most)));
    }
    if (is_integer)
        return;
    uint32_t exit = builder_node(builder);
    builder_skip(builder, exit, GRAMMAR_END);
    if (low == 0 && isinf(high))
        builder_skip(builder, exit,
                     exponent_node(builder, -MOST_FREE_EXPONENT, MOST_FREE_EXPONENT));
    struct digits d = digits_make(builder, exit, true);
    plain_add(&d, from, low > 0 ? fmax(low, PLAIN_SMALLEST) : 0,
              high < PLAIN_SMALLEST ? 0 : bound_round(plain_most(low, high), -INFINITY));
    scientific_add(builder, from, fmax(low, DBL_TRUE_MIN), fmin(high, DBL_MAX));
}

bool number_compile(struct grammar_builder *builder, struct number_form form, uint32_t *rule,
                    struct error *error)
{
    if (form.is_integer) {
        form.least = ceill(form.least);
        form.most = floorl(form.most);
    }
    /* A long double has padding, so each bound goes into the key as two doubles. */
    double least = (double)form.least;
    double most = (double)form.most;
    double least_rest = isinf(least) ? 0 : (double)(form.least - least);
    double most_rest = isinf(most) ? 0 : (double)(form.most - most);
    double key[] = {form.is_integer, form.step, least, least_rest, most, most_rest};
    if (!builder_shared_node(builder, SHARED_NUMBER, key, sizeof key, rule))
        return true;
    if (form.step > 0 && form.step != 1)
        return multiple_add(builder, *rule, form, error);
    bool is_integer = form.is_integer || form.step == 1;
    magnitudes_add(builder, *rule, fmaxl(form.least, 0), form.most, is_integer);
    if (form.least < 0)
        magnitudes_add(builder, builder_then_text(builder, *rule, "-"),
                       fmaxl(-form.most, is_integer), -form.least, is_integer);
    return true;
}
