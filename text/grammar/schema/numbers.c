/* The numbers that a term allows: its range, cut at each number that it excludes. */
#include <stdlib.h>

#include "text/grammar/pattern/regex.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/multiple.h"

/* Few enough digits that the nearest double is not whole. */
#define FRACTION "-?(0|[1-9]\\d{0,6})\\.\\d{0,7}[1-9]0{0,8}"
/* Enough digits for any bound. */
#define RELAXED_NUMBER "-?(0|[1-9]\\d{0,399})(\\.\\d{1,400})?([eE][+-]?\\d{1,5})?"

/* An integer beyond 64 bits was parsed as a double, and may have been rounded outward. That is
 * assumed of a bound on an integer, and of a power of two, which is what 2^64 - 1 becomes. */
static bool may_be_rounded(long double bound, double toward, bool is_integer)
{
    if (fabsl(bound) < 0x1p63L || (bound == INT64_MIN && toward > 0))
        return false;
    return is_integer || fabsl(frexpl(bound, &(int){0})) == 0.5L;
}

/* The nearest value to a bound that is inside it, on the side of `toward`. */
static long double bound_inside(const struct compiler *c, long double bound, bool is_excluded,
                                double toward, bool is_integer)
{
    bool is_rounded = c->is_exact && may_be_rounded(bound, toward, is_integer);
    if (isinf(bound) || !(is_excluded || is_rounded))
        return bound;
    return is_integer && !is_rounded ? nextafterl(bound, toward) : nextafter((double)bound, toward);
}

static void range_add(struct compiler *c, uint32_t from, struct range range,
                      struct number_form form)
{
    form.min = bound_inside(c, range.min, range.excludes_min, INFINITY, form.is_integer);
    form.max = bound_inside(c, range.max, range.excludes_max, -INFINITY, form.is_integer);
    builder_call(c->builder, from, GRAMMAR_END, number_rule(c->builder, form));
}

/* The least common multiple of two steps, or 0 if one is not whole. */
static double steps_join(double a, double b)
{
    if (a == 0 || a == b)
        return b;
    if (a != floor(a) || b != floor(b))
        return 0;
    double divisor = a;
    for (double rest = b; rest > 0;) {
        double next = fmod(divisor, rest);
        divisor = rest;
        rest = next;
    }
    return a / divisor * b;
}

static bool step_read(struct compiler *c, struct term term, struct number_form *form)
{
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind != CONSTRAINT_STEP)
            continue;
        double step =
            steps_join(form->step, json_number_value(keyword_value(each->schema, each->keyword)));
        if (step > 0 && multiple_is_supported(step))
            form->step = step;
        else if (!compiler_waive(c, each,
                                 "a step is supported if its digits, without the point, are at "
                                 "most 4096, and beside another step only if both are whole"))
            return false;
    }
    return true;
}

static int numbers_compare(const void *first, const void *second)
{
    long double a = number_of(*(const json_t *const *)first);
    long double b = number_of(*(const json_t *const *)second);
    return (a > b) - (a < b);
}

/* Lists, in order, the excluded numbers within the range. */
static void exclusions_list(struct compiler *c, struct term term, struct range range,
                            struct buffer *numbers)
{
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind != CONSTRAINT_LITERALS)
            continue;
        const json_t *values = keyword_value(each->schema, each->keyword);
        size_t count = literals_count(each->schema, each->keyword);
        for (size_t i = 0; i < count && builder_spend(c->builder, 1); i++) {
            const json_t *value = literal_at(values, each->keyword, i);
            if (json_is_number(value) && number_of(value) >= range.min &&
                number_of(value) <= range.max)
                builder_append(c->builder, numbers, &value, sizeof(json_t *));
        }
    }
    if (numbers->size)
        qsort(numbers->bytes, BUFFER_COUNT(numbers, json_t *), sizeof(json_t *), numbers_compare);
}

/* The constraint, if any, that keeps FRACTION from being right. */
static const struct constraint *fraction_obstacle(struct compiler *c, struct term term,
                                                  bool has_exclusions)
{
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind == CONSTRAINT_BOUND || each->kind == CONSTRAINT_STEP ||
            (each->kind == CONSTRAINT_LITERALS && has_exclusions))
            return each;
    }
    return NULL;
}

static bool fractions_add(struct compiler *c, uint32_t from, const struct constraint *obstacle)
{
    if (obstacle)
        return compiler_waive(c, obstacle,
                              "this is not supported for a number that must not be an integer");
    return regex_add(c->builder, from, FRACTION, c->error);
}

static void ranges_add(struct compiler *c, uint32_t from, struct range range,
                       struct number_form form, const struct buffer *excluded)
{
    for (size_t i = 0; i < BUFFER_COUNT(excluded, json_t *) && reader_step(c->reader); i++) {
        struct range below = range;
        below.max = range.min = number_of(((const json_t **)excluded->bytes)[i]);
        below.excludes_max = range.excludes_min = true;
        range_add(c, from, below, form);
    }
    range_add(c, from, range, form);
}

bool numbers_add(struct compiler *c, uint32_t from, struct term term)
{
    if (c->is_relaxed)
        return regex_add(c->builder, from, RELAXED_NUMBER, c->error);
    struct number_form form = {.is_integer = !(term.kinds & KIND_FRACTION)};
    if (!step_read(c, term, &form))
        return false;
    struct range range = term_range(c->reader, term);
    struct buffer excluded = builder_buffer(c->builder);
    exclusions_list(c, term, range, &excluded);
    bool is_added = true;
    if (c->is_exact && !(term.kinds & KIND_INTEGER))
        is_added = fractions_add(c, from, fraction_obstacle(c, term, excluded.size));
    else
        ranges_add(c, from, range, form, &excluded);
    buffer_free(&excluded);
    return is_added;
}
