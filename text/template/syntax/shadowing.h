/* Jinja's rule for when a template's own variable hides the caller's. */
#pragma once

#include "text/template/syntax/syntax.h"

/* Call it on a template that has just been parsed. Returns the new first statement. */
const struct statement *shadowing_apply(struct sandbox *box, const struct statement *body);
