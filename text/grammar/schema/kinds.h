/* The kinds of JSON value, as a set of bits. */
#pragma once

#include <jansson.h>
#include <math.h>
#include <stdbool.h>

enum json_kind {
    KIND_NULL = 1 << 0,
    KIND_BOOLEAN = 1 << 1,
    KIND_INTEGER = 1 << 2,
    KIND_FRACTION = 1 << 3, /* a number that is not whole */
    KIND_STRING = 1 << 4,
    KIND_ARRAY = 1 << 5,
    KIND_OBJECT = 1 << 6,
    KIND_NUMBER = KIND_INTEGER | KIND_FRACTION,
    KIND_ANY = (1 << 7) - 1,
};

static inline enum json_kind kind_of(const json_t *value)
{
    static const enum json_kind by_type[] = {
        [JSON_OBJECT] = KIND_OBJECT,   [JSON_ARRAY] = KIND_ARRAY,   [JSON_STRING] = KIND_STRING,
        [JSON_INTEGER] = KIND_INTEGER, [JSON_REAL] = KIND_FRACTION, [JSON_TRUE] = KIND_BOOLEAN,
        [JSON_FALSE] = KIND_BOOLEAN,   [JSON_NULL] = KIND_NULL,
    };
    bool is_whole = json_is_real(value) && json_real_value(value) == floor(json_real_value(value));
    return is_whole ? KIND_INTEGER : by_type[json_typeof(value)];
}
