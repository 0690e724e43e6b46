/* How byte-level tokenizers spell bytes: a visible Latin-1 character stands for itself, and the
 * other 68 bytes take the code points from U+0100 on, in order. */
#pragma once

#include <stdint.h>

enum {
    BYTE_SPELLING_END = 0x144, /* one past the largest code point */
};

static inline int32_t byte_spell(uint8_t byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* -1 if the code point spells no byte. */
static inline int byte_unspell(int32_t code)
{
    if (code < 0x100)
        return byte_spell((uint8_t)code) == code ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    if (code < 0x143)
        return code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}
