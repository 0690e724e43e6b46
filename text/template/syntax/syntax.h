/* A parsed template. Rendering only reads it, so threads may share one.
 * Jinja's tags come down to a few statements: text is an OUTPUT of a constant, {% macro %} a SET of
 * a macro, {% filter %} an OUTPUT of a filtered block, and {% call %} an OUTPUT of a call. */
#pragma once

#include "text/template/values/operators.h"

enum expression_kind {
    EXPRESSION_CONSTANT,    /* value */
    EXPRESSION_NAME,        /* value */
    EXPRESSION_LIST,        /* [operands] */
    EXPRESSION_TUPLE,       /* (operands) */
    EXPRESSION_DICT,        /* {operands}: a key, its value, the next key */
    EXPRESSION_ATTRIBUTE,   /* subject.value */
    EXPRESSION_ITEM,        /* subject[operand] */
    EXPRESSION_SLICE,       /* subject[operand:operand:operand] */
    EXPRESSION_CALL,        /* subject(operands) */
    EXPRESSION_FILTER,      /* subject | value(operands) */
    EXPRESSION_TEST,        /* subject is value(operands) */
    EXPRESSION_NOT,         /* not subject */
    EXPRESSION_MINUS,       /* -subject */
    EXPRESSION_PLUS,        /* +subject */
    EXPRESSION_CHAIN,       /* subject + operand - operand: operators of one precedence */
    EXPRESSION_CONDITIONAL, /* subject if operand else operand */
    EXPRESSION_BLOCK,       /* what body writes */
    EXPRESSION_MACRO,       /* body, named value, with operands for parameters */
};

/* A macro accepts each of these only if its body mentions it. */
enum macro_extra {
    MACRO_VARARGS = 1 << 0,
    MACRO_KWARGS = 1 << 1,
    MACRO_CALLER = 1 << 2,
};

struct expression {
    enum expression_kind kind;
    struct position at;
    struct value value; /* a constant, or a name as a string */
    const struct expression *subject;
    const struct operand *operands;
    size_t operand_count;
    const struct builtin *builtin; /* NULL if there is no such filter or test */
    const struct statement *body;
    unsigned macro_extras;
};

enum operand_role {
    OPERAND_PLAIN,
    OPERAND_NAMED,        /* name=expression */
    OPERAND_SPREAD,       /* *expression */
    OPERAND_SPREAD_NAMED, /* **expression */
};

struct operand {
    const struct expression *expression; /* NULL for a parameter with no default */
    struct position at;
    enum operation operation; /* in a chain */
    enum operand_role role;   /* in a call */
    struct value name;        /* for a named argument or a parameter */
    const struct operand *next;
};

enum statement_kind {
    STATEMENT_OUTPUT, /* {{ value }} */
    STATEMENT_SET,    /* set target = value */
    STATEMENT_IF,     /* if condition, body, else otherwise */
    STATEMENT_FOR,    /* for target in value if condition, body, else otherwise */
    STATEMENT_WITH,   /* body in a scope of its own, after the SETs in `assignments` */
    STATEMENT_BREAK,
    STATEMENT_CONTINUE,
};

/* An empty body is NULL. A target is a name, a namespace's attribute, or a tuple of targets. */
struct statement {
    enum statement_kind kind;
    struct position at;
    const struct expression *target;
    const struct expression *value;
    const struct expression *condition;
    const struct statement *assignments;
    const struct statement *body;
    const struct statement *otherwise;
    const struct statement *next;
};

/* The tree lives in the sandbox's arena. */
const struct statement *syntax_parse(struct sandbox *box, struct str source);
