/* Jinja's operators, on values. */
#pragma once

#include "text/template/values/value.h"

enum operation {
    OPERATION_OR,
    OPERATION_AND,
    OPERATION_EQUAL,
    OPERATION_NOT_EQUAL,
    OPERATION_LESS,
    OPERATION_LESS_OR_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_OR_EQUAL,
    OPERATION_IN,
    OPERATION_NOT_IN,
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_JOIN,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_POWER,
    OPERATION_COUNT,
};

/* From loosest to tightest. */
enum precedence {
    PRECEDENCE_OR,
    PRECEDENCE_AND,
    PRECEDENCE_NOT,
    PRECEDENCE_COMPARISON,
    PRECEDENCE_SUM,
    PRECEDENCE_JOIN,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_POWER,
    PRECEDENCE_UNARY,
};

struct operator_syntax {
    const char *symbol;
    enum precedence precedence;
};

extern const struct operator_syntax operator_syntax[OPERATION_COUNT];

/* Any operation but `and` and `or`, which do not always need their second value. */
struct value operator_apply(struct sandbox *box, enum operation operation, struct value a,
                            struct value b);
/* The prefix - or +. */
struct value operator_sign(struct sandbox *box, struct value number, bool negate);
