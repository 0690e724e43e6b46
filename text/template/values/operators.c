/* Arithmetic, comparison, joining and repetition, with Python's rules. */
#include "text/template/values/operators.h"

#include <math.h>

#include "text/template/strings/format.h"
#include "text/template/strings/markup.h"
#include "text/template/values/numeral.h"
#include "text/template/values/print.h"

const struct operator_syntax operator_syntax[OPERATION_COUNT] = {
    [OPERATION_OR] = {"or", PRECEDENCE_OR},
    [OPERATION_AND] = {"and", PRECEDENCE_AND},
    [OPERATION_EQUAL] = {"==", PRECEDENCE_COMPARISON},
    [OPERATION_NOT_EQUAL] = {"!=", PRECEDENCE_COMPARISON},
    [OPERATION_LESS] = {"<", PRECEDENCE_COMPARISON},
    [OPERATION_LESS_OR_EQUAL] = {"<=", PRECEDENCE_COMPARISON},
    [OPERATION_GREATER] = {">", PRECEDENCE_COMPARISON},
    [OPERATION_GREATER_OR_EQUAL] = {">=", PRECEDENCE_COMPARISON},
    [OPERATION_IN] = {"in", PRECEDENCE_COMPARISON},
    [OPERATION_NOT_IN] = {"not", PRECEDENCE_COMPARISON}, /* and then "in" */
    [OPERATION_ADD] = {"+", PRECEDENCE_SUM},
    [OPERATION_SUBTRACT] = {"-", PRECEDENCE_SUM},
    [OPERATION_JOIN] = {"~", PRECEDENCE_JOIN},
    [OPERATION_MULTIPLY] = {"*", PRECEDENCE_PRODUCT},
    [OPERATION_DIVIDE] = {"/", PRECEDENCE_PRODUCT},
    [OPERATION_FLOOR_DIVIDE] = {"//", PRECEDENCE_PRODUCT},
    [OPERATION_MODULO] = {"%", PRECEDENCE_PRODUCT},
    [OPERATION_POWER] = {"**", PRECEDENCE_POWER},
};

static bool comparison_holds(struct sandbox *box, enum operation operation, struct value a,
                             struct value b)
{
    switch (operation) {
    case OPERATION_EQUAL:
        return value_equals(box, a, b);
    case OPERATION_NOT_EQUAL:
        return !value_equals(box, a, b);
    case OPERATION_LESS:
        return value_is_less(box, a, b);
    case OPERATION_LESS_OR_EQUAL:
        return value_is_less(box, a, b) || value_equals(box, a, b);
    case OPERATION_GREATER:
        return value_is_less(box, b, a);
    case OPERATION_GREATER_OR_EQUAL:
        return value_is_less(box, b, a) || value_equals(box, a, b);
    default:
        return value_contains(box, b, a) == (operation == OPERATION_IN);
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Python's remainder takes the divisor's sign, and its quotient rounds down. */
static bool integers_overflow(enum operation operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case OPERATION_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATION_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATION_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATION_FLOOR_DIVIDE:
        if (b == -1)
            return __builtin_mul_overflow(a, b, result);
        *result = a / b - (a % b && (a < 0) != (b < 0));
        return false;
    case OPERATION_MODULO:
        *result = b == -1 ? 0 : a % b;
        *result += *result && (a < 0) != (b < 0) ? b : 0;
        return false;
    default:
        return power_overflows(a, b, result);
    }
}

static double real_modulo(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double reals_apply(struct sandbox *box, enum operation operation, double a, double b)
{
    switch (operation) {
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_DIVIDE:
        return a / b;
    case OPERATION_FLOOR_DIVIDE:
        return copysign(round((a - real_modulo(a, b)) / b), a / b);
    case OPERATION_MODULO:
        return real_modulo(a, b);
    default:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            sandbox_fail(box, "the power is not a finite real number");
        return pow(a, b);
    }
}

static struct value numbers_apply(struct sandbox *box, enum operation operation, struct value a,
                                  struct value b)
{
    bool divides = operation == OPERATION_DIVIDE || operation == OPERATION_FLOOR_DIVIDE ||
                   operation == OPERATION_MODULO;
    if (divides && !value_is_true(b))
        sandbox_fail(box, "division by zero");
    if (!value_is_whole(a) || !value_is_whole(b) || operation == OPERATION_DIVIDE ||
        (operation == OPERATION_POWER && b.integer < 0))
        return value_real(
            reals_apply(box, operation, value_as_real(box, a), value_as_real(box, b)));
    int64_t result;
    if (integers_overflow(operation, a.integer, b.integer, &result))
        numeral_overflow(box);
    return value_integer(result);
}

/* If `a` is all that its writer holds, `b` is appended in place. A template that grows a string in
 * a loop then costs linear time and memory, though the arena never frees. */
static struct value strings_join(struct sandbox *box, struct value a, struct value b)
{
    struct str tail = print_to_str(box, b);
    struct writer *out = a.kind == VALUE_STRING ? a.string->source : NULL;
    if (!out || out->size != a.string->str.size) {
        struct str head = print_to_str(box, a);
        out = sandbox_new(box, 1, sizeof *out);
        out->box = box;
        writer_reserve(out, 1, head.size + tail.size);
        writer_add(out, head);
    }
    writer_add(out, tail);
    struct string *joined = sandbox_new(box, 1, sizeof *joined);
    *joined = (struct string){writer_str(out), out};
    return (struct value){.kind = VALUE_STRING, .string = joined};
}

static void list_extend(struct value list, const struct list *more)
{
    for (size_t i = 0; i < more->count; i++)
        list_add(list, more->items[i]);
}

static struct value sequences_add(struct sandbox *box, struct value a, struct value b)
{
    if (a.is_markup || b.is_markup) {
        struct value sum = strings_join(box, print_to_markup(box, a), print_to_markup(box, b));
        sum.is_markup = true;
        return sum;
    }
    if (a.kind == VALUE_STRING)
        return strings_join(box, a, b);
    struct value sum = value_list(box, a.kind, a.list->count + b.list->count);
    list_extend(sum, a.list);
    list_extend(sum, b.list);
    return sum;
}

static struct value sequence_repeat(struct sandbox *box, struct value sequence, int64_t times)
{
    if (sequence.kind == VALUE_STRING) {
        struct writer out = {.box = box};
        writer_repeat(&out, sequence.string->str, times);
        return markup_inherit(value_string(box, writer_str(&out)), sequence);
    }
    /* The clamp prevents overflow, and a clamped count is still too large to allocate. */
    size_t count = sequence.list->count * MIN(MAX(times, 0), SANDBOX_MAX_BYTES);
    struct value repeated = value_list(box, sequence.kind, count);
    while (repeated.list->count < count)
        list_extend(repeated, sequence.list);
    return repeated;
}

static bool value_is_sequence(struct value value)
{
    return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

struct value operator_apply(struct sandbox *box, enum operation operation, struct value a,
                            struct value b)
{
    if (operator_syntax[operation].precedence == PRECEDENCE_COMPARISON)
        return value_boolean(comparison_holds(box, operation, a, b));
    if (operation == OPERATION_JOIN)
        return strings_join(box, a, b);
    if (value_has(a, TRAIT_NUMBER) && value_has(b, TRAIT_NUMBER))
        return value_marked(numbers_apply(box, operation, a, b), a.from_caller || b.from_caller);
    if (operation == OPERATION_ADD && a.kind == b.kind && value_is_sequence(a))
        return sequences_add(box, a, b);
    if (operation == OPERATION_MULTIPLY && value_is_sequence(a) && value_is_whole(b))
        return sequence_repeat(box, a, b.integer);
    if (operation == OPERATION_MULTIPLY && value_is_whole(a) && value_is_sequence(b))
        return sequence_repeat(box, b, a.integer);
    if (operation == OPERATION_MODULO && a.is_markup)
        markup_refuse(box, str_of("%"));
    if (operation == OPERATION_MODULO && a.kind == VALUE_STRING)
        return value_string(box, format_percent(box, a.string->str, b));
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_refuse(box, a.kind == VALUE_UNDEFINED ? a : b, "compute with");
    sandbox_fail(box, "cannot apply %s to %s and %s", operator_syntax[operation].symbol,
                 value_type_name(a), value_type_name(b));
}

struct value operator_sign(struct sandbox *box, struct value number, bool negate)
{
    if (!value_has(number, TRAIT_NUMBER))
        value_refuse(box, number, "put a sign on");
    return operator_apply(box, OPERATION_MULTIPLY, number, value_integer(negate ? -1 : 1));
}
