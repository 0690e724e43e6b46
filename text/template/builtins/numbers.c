/* The filters that give numbers. */
#include <math.h>

#include "text/template/builtins/builtin.h"
#include "text/template/values/numeral.h"
#include "text/template/values/operators.h"

enum {
    ROUND_MAX_DIGITS = 300,
};

/* A number made from the caller's text or number is the caller's too. */
static struct value number_derive(const struct call *call, struct value number)
{
    struct value self = call->self;
    bool is_string = self.kind == VALUE_STRING;
    return value_marked(number, is_string ? str_has_mark(self.string->str) : self.from_caller);
}

static bool real_convert(struct sandbox *box, struct value value, double *real)
{
    if (value.kind == VALUE_STRING)
        return numeral_read_real(box, str_strip(box, value.string->str, NULL), real);
    if (value.kind != VALUE_UNDEFINED && !value_has(value, TRAIT_NUMBER))
        return false;
    *real = value_as_real(box, value);
    return true;
}

static struct value integer_of_real(struct sandbox *box, double real)
{
    if (!(fabs(real) < 0x1p63))
        numeral_overflow(box);
    return value_integer((int64_t)real);
}

static struct value filter_abs(const struct call *call)
{
    return operator_sign(call->box, call->self, signbit(value_as_real(call->box, call->self)));
}

static struct value filter_float(const struct call *call)
{
    double real;
    if (real_convert(call->box, call->self, &real))
        return number_derive(call, value_real(real));
    return call->given[0] ? *call->given[0] : value_real(0);
}

static struct value filter_int(const struct call *call)
{
    struct sandbox *box = call->box;
    struct value self = call->self;
    int64_t base = call_integer(call, 1, 10);
    int64_t integer;
    double real;
    if (value_is_whole(self))
        return number_derive(call, value_integer(self.integer));
    if (self.kind == VALUE_STRING && base >= 0 && base <= 36 &&
        numeral_read_integer(box, str_strip(box, self.string->str, NULL), (int)base, &integer))
        return number_derive(call, value_integer(integer));
    if (real_convert(box, self, &real) && !isnan(real))
        return number_derive(call, integer_of_real(box, real));
    return call->given[0] ? *call->given[0] : value_integer(0);
}

/* Python rounds the exact decimal expansion, with ties to even, and so does printf. */
static double real_round(struct sandbox *box, double real, int digits)
{
    if (digits < 0)
        return nearbyint(real / pow(10, -digits)) * pow(10, -digits);
    numeral_read_real(box, numeral_to_precision(box, real, 'f', digits), &real);
    return real;
}

static struct value filter_round(const struct call *call)
{
    struct sandbox *box = call->box;
    double real = value_as_real(box, call->self);
    int64_t asked = call_integer(call, 0, 0);
    int digits = (int)MAX(MIN(asked, ROUND_MAX_DIGITS), -ROUND_MAX_DIGITS);
    struct str method = call_str(call, 1, "common");
    if (str_is(method, "ceil") || str_is(method, "floor")) {
        double scale = pow(10, digits);
        double whole = str_is(method, "ceil") ? ceil(real * scale) : floor(real * scale);
        /* Python passes through an integer, which has no negative zero. */
        return number_derive(call, value_real((whole + 0.0) / scale));
    }
    if (!str_is(method, "common"))
        sandbox_fail(box, "round's method must be common, ceil or floor");
    if (!value_is_whole(call->self))
        return number_derive(call, value_real(real_round(box, real, digits)));
    return number_derive(call, digits >= 0 ? value_integer(call->self.integer)
                                           : integer_of_real(box, real_round(box, real, digits)));
}

const struct builtin builtin_number_filters[] = {
    {"abs()", filter_abs},
    {"float(default?)", filter_float},
    {"int(default?, base?)", filter_int},
    {"round(precision?, method?)", filter_round},
    {0},
};
