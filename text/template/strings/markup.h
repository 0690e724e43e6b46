/* Jinja's Markup, the result of `safe` and `escape`: `+` escapes any plain string that is added to
 * it. */
#pragma once

#include "text/template/values/value.h"

/* If `source` is markup, makes `result` markup too, or each string in it if it is a list. */
struct value markup_inherit(struct value result, struct value source);

_Noreturn void markup_refuse(struct sandbox *box, struct str operation);

/* Adjusts the result of a built-in that was called on markup. It refuses the built-ins that in
 * Jinja may escape their arguments, or that differ as a filter and as a method. */
struct value markup_after_builtin(struct sandbox *box, struct str builtin, struct value result,
                                  struct value self);
