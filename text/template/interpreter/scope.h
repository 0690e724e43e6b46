/* Variables. A loop's turn, a macro's call and a block each have a scope of their own, and `set`
 * writes only to the innermost, so nothing leaks out but through a namespace. */
#pragma once

#include "text/template/syntax/syntax.h"

struct scope {
    struct dict *variables;
    const struct scope *parent;
};

/* In the arena, because a macro may outlive the block that defined it. */
struct scope *scope_new(struct sandbox *box, const struct scope *parent);

/* Beyond the outermost scope are the built-in functions. */
struct value scope_get(struct sandbox *box, const struct scope *scope, struct value name);

void scope_assign(struct sandbox *box, struct scope *scope, const struct expression *target,
                  struct value value);
