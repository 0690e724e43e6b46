/* The state of a `for`, which its body sees as the variable `loop`. */
#pragma once

#include "text/template/builtins/builtin.h"
#include "text/template/interpreter/scope.h"

struct loop *loop_start(struct sandbox *box, const struct scope *outer,
                        const struct statement *statement);
/* Empties `scope` and sets it up for the next iteration. False if there is none. */
bool loop_advance(struct sandbox *box, struct loop *loop, struct scope *scope);

struct value loop_attribute(struct sandbox *box, struct loop *loop, const struct str *name);
