/* Walks a parsed template. */
#pragma once

#include "text/template/builtins/builtin.h"
#include "text/template/interpreter/scope.h"

struct macro {
    const struct expression *definition;
    const struct scope *scope; /* where it was defined */
};

struct value interpret_expression(struct sandbox *box, const struct scope *scope,
                                  const struct expression *expression);
/* What `body` writes. */
struct value interpret_body(struct sandbox *box, struct scope *scope, const struct statement *body);
struct value interpret_macro(struct sandbox *box, const struct macro *macro,
                             const struct arguments *arguments);
