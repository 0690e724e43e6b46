/* The part of a regular expression that stands for one character. */
#pragma once

#include "text/grammar/builder.h"

enum pattern_flag {
    PATTERN_IGNORES_CASE = 1 << 0,
    PATTERN_DOT_TAKES_ALL = 1 << 1,
};

/* Reads a character, an escape, a dot or a class in brackets from valid UTF-8, and gives its class.
 * Returns what follows, or NULL if it is not supported. */
const char *character_class_read(struct grammar_builder *builder, const char *at, unsigned flags,
                                 uint32_t *class);
