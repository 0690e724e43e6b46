/* A view of some text that is being tokenized. */
#pragma once

#include <string.h>

#include "text/marked_text.h"

struct piece {
    const char *bytes; /* valid UTF-8 */
    size_t size;
    const char *from_caller; /* as in marked_text; NULL if the marks are not needed */
    bool is_first;           /* it starts the whole text */
};

static inline struct piece piece_slice(struct piece piece, size_t start, size_t end)
{
    return (struct piece){
        .bytes = piece.bytes + start,
        .size = end - start,
        .from_caller = piece.from_caller ? piece.from_caller + start : NULL,
        .is_first = piece.is_first && start == 0,
    };
}

static inline bool piece_has_caller_bytes(struct piece piece)
{
    return piece.from_caller && memchr(piece.from_caller, 1, piece.size);
}

static inline void piece_append(struct piece piece, struct marked_text *out)
{
    buffer_append(&out->text, piece.bytes, piece.size);
    if (piece.from_caller)
        buffer_append(&out->from_caller, piece.from_caller, piece.size);
}

/* Appends `bytes` in place of `old`. They are marked as the caller's if any byte of `old` was. */
static inline void piece_substitute(struct piece old, const void *bytes, size_t size,
                                    struct marked_text *out)
{
    buffer_append(&out->text, bytes, size);
    char *marks = old.from_caller ? buffer_extend(&out->from_caller, size) : NULL;
    if (marks)
        memset(marks, piece_has_caller_bytes(old), size);
}

/* The size of the UTF-8 character that starts with this byte. */
static inline size_t character_size(char lead)
{
    uint8_t byte = (uint8_t)lead;
    return 1U + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

static inline int32_t character_at(const char *bytes)
{
    size_t size = character_size(*bytes);
    int32_t code = (uint8_t)*bytes & (size == 1 ? 0x7F : 0x7F >> size);
    for (size_t i = 1; i < size; i++)
        code = code << 6 | (bytes[i] & 0x3F);
    return code;
}
