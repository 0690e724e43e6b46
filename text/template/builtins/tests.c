/* The tests, as in `x is defined`. */
#include "text/template/builtins/builtin.h"
#include "text/template/strings/letters.h"
#include "text/template/values/operators.h"
#include "text/template/values/print.h"

/* Defines a test of the value `self` alone. */
#define PREDICATE(name, holds)                               \
    static struct value test_##name(const struct call *call) \
    {                                                        \
        struct value self = call->self;                      \
        return value_boolean(holds);                         \
    }

/* Defines a test that is an operator under another name. */
#define COMPARISON(name, operation)                                               \
    static struct value test_##name(const struct call *call)                      \
    {                                                                             \
        return operator_apply(call->box, operation, call->self, *call->given[0]); \
    }

static bool remainder_is(const struct call *call, struct value self, struct value divisor, int rest)
{
    struct value found = operator_apply(call->box, OPERATION_MODULO, self, divisor);
    return value_equals(call->box, found, value_integer(rest));
}

static bool case_is(struct sandbox *box, struct value self, bool upper)
{
    return letters_have_case(box, print_to_str(box, self), upper);
}

static bool identical(struct sandbox *box, struct value a, struct value b)
{
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED)
        return false;
    if (a.kind == VALUE_DICT)
        return a.dict == b.dict;
    return value_has(a, TRAIT_LIST) ? a.list == b.list : value_equals(box, a, b);
}

PREDICATE(boolean, self.kind == VALUE_BOOLEAN)
PREDICATE(callable, value_has(self, TRAIT_CALLABLE))
PREDICATE(defined, self.kind != VALUE_UNDEFINED)
PREDICATE(divisibleby, remainder_is(call, self, *call->given[0], 0))
PREDICATE(escaped, self.is_markup)
PREDICATE(even, remainder_is(call, self, value_integer(2), 0))
PREDICATE(false, self.kind == VALUE_BOOLEAN && !self.integer)
PREDICATE(filter, self.kind == VALUE_STRING && builtin_find_filter(self.string->str))
PREDICATE(float, self.kind == VALUE_REAL)
PREDICATE(integer, self.kind == VALUE_INTEGER)
PREDICATE(iterable, value_has(self, TRAIT_ITERABLE))
PREDICATE(lower, case_is(call->box, self, false))
PREDICATE(mapping, self.kind == VALUE_DICT)
PREDICATE(none, self.kind == VALUE_NONE)
PREDICATE(number, value_has(self, TRAIT_NUMBER))
PREDICATE(odd, remainder_is(call, self, value_integer(2), 1))
PREDICATE(sameas, identical(call->box, self, *call->given[0]))
PREDICATE(sequence,
          value_has(self, TRAIT_INDEXED) || self.kind == VALUE_DICT || self.kind == VALUE_UNDEFINED)
PREDICATE(string, self.kind == VALUE_STRING)
PREDICATE(test, self.kind == VALUE_STRING && builtin_find_test(self.string->str))
PREDICATE(true, self.kind == VALUE_BOOLEAN && self.integer)
PREDICATE(undefined, self.kind == VALUE_UNDEFINED)
PREDICATE(upper, case_is(call->box, self, true))

COMPARISON(eq, OPERATION_EQUAL)
COMPARISON(ge, OPERATION_GREATER_OR_EQUAL)
COMPARISON(gt, OPERATION_GREATER)
COMPARISON(in, OPERATION_IN)
COMPARISON(le, OPERATION_LESS_OR_EQUAL)
COMPARISON(lt, OPERATION_LESS)
COMPARISON(ne, OPERATION_NOT_EQUAL)

const struct builtin builtin_tests[] = {
    {"!=(other)", test_ne},
    {"<(other)", test_lt},
    {"<=(other)", test_le},
    {"==(other)", test_eq},
    {">(other)", test_gt},
    {">=(other)", test_ge},
    {"boolean()", test_boolean},
    {"callable()", test_callable},
    {"defined()", test_defined},
    {"divisibleby(num)", test_divisibleby},
    {"eq(other)", test_eq},
    {"equalto(other)", test_eq},
    {"escaped()", test_escaped},
    {"even()", test_even},
    {"false()", test_false},
    {"filter()", test_filter},
    {"float()", test_float},
    {"ge(other)", test_ge},
    {"greaterthan(other)", test_gt},
    {"gt(other)", test_gt},
    {"in(seq)", test_in},
    {"integer()", test_integer},
    {"iterable()", test_iterable},
    {"le(other)", test_le},
    {"lessthan(other)", test_lt},
    {"lower()", test_lower},
    {"lt(other)", test_lt},
    {"mapping()", test_mapping},
    {"ne(other)", test_ne},
    {"none()", test_none},
    {"number()", test_number},
    {"odd()", test_odd},
    {"sameas(other)", test_sameas},
    {"sequence()", test_sequence},
    {"string()", test_string},
    {"test()", test_test},
    {"true()", test_true},
    {"undefined()", test_undefined},
    {"upper()", test_upper},
    {0},
};
