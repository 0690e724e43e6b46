/* Variables. Each loop iteration, macro call and block has its own scope, and `set` writes only to
 * the innermost. So a value leaves a scope only through a namespace. */
#pragma once

#include "text/template/syntax/syntax.h"

struct scope {
    struct dict *variables;
    const struct scope *parent;
};

/* A scope is allocated in the arena, because a macro may outlive the block that defined it. */
struct scope *scope_new(struct sandbox *box, const struct scope *parent);

/* A name that no scope has may be a built-in function. */
struct value scope_get(struct sandbox *box, const struct scope *scope, struct value name);

void scope_assign(struct sandbox *box, struct scope *scope, const struct expression *target,
                  struct value value);
