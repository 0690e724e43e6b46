/* A JSON number that is a multiple of a step, and has at most 18 digits. */
#pragma once

#include "text/grammar/schema/number.h"

bool multiple_is_supported(double step);
/* The step must be supported. Adds edges from `from` to GRAMMAR_END. */
void multiple_add(struct grammar_builder *builder, uint32_t from, struct number_form form);
