/* Unicode's normalization form C, in O(n log n), keeping track of the caller's bytes. */
#pragma once

#include "text/tokenizer/piece.h"

/* Appends to `out`, and marks it failed if memory ran out. */
void nfc_append(struct piece text, struct marked_text *out);
