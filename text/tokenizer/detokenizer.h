/* Tokens to valid UTF-8, one at a time, with U+FFFD wherever the `tokenizers` library puts it.
 * A byte-level model gets one for each broken sequence. A run of fallback bytes is judged whole: if
 * any of it is broken, every byte in it becomes one, so its text is tentative until it ends. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* Zero all but strips_space. */
struct detokenizer {
    bool strips_space;     /* no text has come yet, and a space that starts it is dropped */
    size_t tentative_size; /* at the end of the text */
    size_t run_count;      /* tokens in the open run of fallback bytes */
    bool is_run_broken;
    uint8_t partial_size;
    uint8_t partial[4]; /* the start of a character */
};

/* Both append to `text`, which must still end with what is tentative, and return true if they took
 * that back first. */
bool detokenizer_push(struct detokenizer *state, const struct token *token, struct buffer *text);
bool detokenizer_finish(struct detokenizer *state, struct buffer *text);
