/* The part of a regular expression that stands for one character. */
#pragma once

#include "runtime/buffer.h"

/* Reads a character, an escape, a dot or a class in brackets from valid UTF-8, and adds its
 * `struct characters` to the set. Returns what follows, or NULL if it is not supported. */
const char *character_class_read(const char *at, struct buffer *set);
