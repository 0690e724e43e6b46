/* UTF-8 validation. */
#pragma once

#include <stddef.h>

/* How many leading bytes form whole, valid characters. */
size_t utf8_valid_prefix(const char *text, size_t size);
