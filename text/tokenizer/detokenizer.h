/* Turns tokens into valid UTF-8, one at a time, with U+FFFD wherever the `tokenizers` library puts
 * it. In a byte-level model, each invalid sequence becomes one U+FFFD. A run of fallback bytes is
 * checked as a whole: if any of it is invalid, every byte becomes U+FFFD. So a run's text is
 * tentative until the run ends. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* Set strips_space, and zero the rest. */
struct detokenizer {
    bool strips_space;     /* no text has come yet, and a space that starts it is dropped */
    size_t tentative_size; /* bytes at the end of the text that may yet be replaced */
    size_t run_count;      /* tokens in the open run of fallback bytes */
    bool is_run_broken;
    uint8_t partial_size;
    uint8_t partial[4]; /* the start of a character */
};

/* Both append to `text`, which must still end with the tentative bytes. They return true if they
 * first removed those bytes. */
bool detokenizer_push(struct detokenizer *state, const struct token *token, struct buffer *text);
bool detokenizer_finish(struct detokenizer *state, struct buffer *text);
