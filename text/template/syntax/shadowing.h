/* Jinja's rule for when a template's own variable hides the caller's. */
#pragma once

#include "text/template/syntax/syntax.h"

/* For a template that has just been parsed. Returns its new first statement. */
const struct statement *shadowing_apply(struct sandbox *box, const struct statement *body);
