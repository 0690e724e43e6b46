/* What `safe` and `escape` give is markup: `+` escapes any plain string that is added to it. */
#pragma once

#include "text/template/values/value.h"

/* Makes a string, or each in a list, markup if `source` is. */
struct value markup_inherit(struct value result, struct value source);

_Noreturn void markup_refuse(struct sandbox *box, struct str operation);

/* For a built-in that was called on markup. It refuses those that in Jinja may escape their
 * arguments, or that differ as a filter and as a method. */
struct value markup_after_builtin(struct sandbox *box, struct str builtin, struct value result,
                                  struct value self);
