/* A grammar that is mostly free, as that of a chat with tools is. It allows every token, except
 * that the letter d must be followed by a or b. The simulator gives it to any request with a regex.
 */
#pragma once

#include <stdint.h>

/* Sets the bits of the tokens that may follow `last`, which is -1 at the start. */
void toy_grammar_mask(uint32_t *mask, int32_t last);
