/* Reads a file or a pipe as UTF-8, whole or as it arrives. */
#pragma once

#include <iconv.h>

#include "cli/base/buffer.h"

enum {
    INPUT_MAX_BYTES = 64 << 20, /* the limit for one record, or for a file that is read whole */
};

struct input {
    const char *name;
    int descriptor;
    struct buffer text; /* the caller may remove what it has used */
    bool has_ended;

    struct buffer undecoded;
    bool has_begun; /* the encoding is known */
    bool is_utf16;
    iconv_t decoder;
};

/* NULL or "-" is stdin. */
bool input_open(struct input *input, const char *path, struct failure *failure);
void input_close(struct input *input);

/* Waits until more has arrived, or the input has ended. Invalid UTF-16 becomes a byte that is
 * invalid UTF-8, so only the line that holds it fails. */
bool input_fill(struct input *input, struct failure *failure);

/* All of a text file, without its byte-order mark. The caller frees `text`, even on failure. */
bool input_read_all(const char *path, struct buffer *text, struct failure *failure);

size_t byte_order_mark_size(const char *text, size_t size);
