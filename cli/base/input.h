/* Reads a file or a pipe, whole or by lines, in bounded memory. */
#pragma once

#include "cli/base/heap.h"

enum {
    INPUT_MAX_BYTES = 64 << 20, /* of one line, or of a file that is read whole */
};

struct input {
    const char *name;
    int descriptor;
    struct buffer buffer;
    size_t start;       /* of the first line that has not been taken */
    size_t scanned;     /* no line ends between `start` and here */
    bool has_begun;     /* its encoding has been checked */
    bool is_discarding; /* the rest of a line that is too long */
    bool has_ended;
    uint64_t line_count;
};

/* The text has no line end or byte-order mark, and lasts until the next input_fill. */
struct line {
    const char *text; /* NULL if it is longer than INPUT_MAX_BYTES */
    size_t size;
    uint64_t number;
};

/* NULL or "-" is stdin. */
bool input_open(struct input *input, const char *path, struct failure *failure);
void input_close(struct input *input);

/* Waits until more has arrived, or the input has ended. */
bool input_fill(struct input *input, struct failure *failure);
/* Takes the next line that is not blank, if the whole of it has arrived. */
bool input_take_line(struct input *input, struct line *line);

/* All of a text file, without its byte-order mark. The caller frees `text`, even on failure. */
bool input_read_all(const char *path, struct buffer *text, struct failure *failure);
