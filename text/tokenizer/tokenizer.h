/* A tokenizer.json, read as the `tokenizers` library reads it: byte-level or SentencePiece-style
 * BPE. Immutable once it is loaded and its role markers are set, so any number of threads may use
 * it. */
#pragma once

#include "runtime/error.h"
#include "text/marked_text.h"

struct tokenizer;

struct token {
    const char *spelling; /* as in the file; NULL where the file skips an id */
    const char *bytes;    /* what it decodes to in the middle of a text */
    uint32_t spelling_size;
    uint32_t size;
    bool in_model; /* BPE may produce it */
    bool is_added; /* it is cut out of a text before BPE */
    bool is_special;
    bool is_control; /* special, or a role marker */
    bool is_byte;    /* a fallback such as <0x0A> */
};

/* NULL on failure. A feature that Troupe does not implement is refused by name. The tokens that the
 * files beside tokenizer.json add are included: see token_files.h. */
struct tokenizer *tokenizer_load(const char *folder, const troupe_allocator *allocator,
                                 struct error *error);
/* Accepts NULL. */
void tokenizer_free(struct tokenizer *tokenizer);
/* Makes an added token a control token. Call it only before the tokenizer is shared. */
void tokenizer_add_control(struct tokenizer *tokenizer, int32_t id);

/* One past the largest id. */
uint32_t tokenizer_token_count(const struct tokenizer *tokenizer);
/* NULL if there is no such token. */
const struct token *tokenizer_token(const struct tokenizer *tokenizer, int32_t id);
/* -1 if no token has this spelling. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling, size_t size);
/* The eos_token, or -1. */
int32_t tokenizer_end_token(const struct tokenizer *tokenizer);
/* Whether decoding drops the space that a document starts with. */
bool tokenizer_strips_first_space(const struct tokenizer *tokenizer);

/* These take valid UTF-8, append int32_t to `tokens`, and use that buffer's allocator for scratch
 * space. No byte from the caller becomes part of a control token, and if `from_caller` is empty, no
 * byte is the caller's. They may give up with TROUPE_TOO_LONG once there are sure to be more than
 * `max` tokens. A prompt gains the tokens that the post-processor adds, and a chat gains none. */
bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const struct marked_text *text,
                             size_t max, struct buffer *tokens, struct error *error);
bool tokenizer_encode_chat(const struct tokenizer *tokenizer, const struct marked_text *chat,
                           size_t max, struct buffer *tokens, struct error *error);
/* Appends the text's last `count` tokens, in time proportional to their text. With `adds_tokens`,
 * the post-processor's tokens are among them, unless they would leave no room for the text. */
bool tokenizer_encode_tail(const struct tokenizer *tokenizer, const struct marked_text *text,
                           bool adds_tokens, size_t count, struct buffer *tokens,
                           struct error *error);
