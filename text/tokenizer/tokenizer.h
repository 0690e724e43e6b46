/* A tokenizer.json, read as the `tokenizers` library reads it: byte-level or SentencePiece-style
 * BPE. Immutable once loaded and told its role markers, so any number of threads may use it. */
#pragma once

#include "runtime/error.h"
#include "text/marked_text.h"

struct tokenizer;

struct token {
    const char *spelling; /* as in the file; NULL where the file skips an id */
    const char *bytes;    /* what it adds in the middle of a text */
    uint32_t spelling_size;
    uint32_t size;
    bool in_model; /* BPE may produce it */
    bool is_added; /* it is cut out of a text before BPE */
    bool is_special;
    bool is_control; /* special, or a role marker */
    bool is_byte;    /* a fallback such as <0x0A> */
};

/* NULL on failure. What the file holds and Troupe does not implement is refused by name. It also
 * gains the tokens that the files beside it add: see token_files.h. */
struct tokenizer *tokenizer_load(const char *folder, const troupe_allocator *allocator,
                                 struct error *error);
/* Accepts NULL. */
void tokenizer_free(struct tokenizer *tokenizer);
/* Makes an added token a control token. Only before the tokenizer is shared. */
void tokenizer_add_control(struct tokenizer *tokenizer, int32_t id);

/* One past the largest id. */
uint32_t tokenizer_token_count(const struct tokenizer *tokenizer);
/* NULL if there is no such token. */
const struct token *tokenizer_token(const struct tokenizer *tokenizer, int32_t id);
/* -1 if no token is spelt so. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling, size_t size);
/* The eos_token, or -1. */
int32_t tokenizer_end_token(const struct tokenizer *tokenizer);
/* Whether decoding drops the space that a document starts with. */
bool tokenizer_strips_first_space(const struct tokenizer *tokenizer);

/* Both take valid UTF-8, append int32_t to `tokens`, and borrow its allocator for scratch.
 * They may give up with TROUPE_TOO_LONG once there are sure to be more than `most` tokens.
 * A prompt keeps its control tokens, and gains what the post-processor adds. */
bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const char *text, size_t size,
                             size_t most, struct buffer *tokens, struct error *error);
/* A chat gains nothing, and no byte from its caller becomes part of a control token. With no
 * marks at all, none is the caller's. */
bool tokenizer_encode_chat(const struct tokenizer *tokenizer, const struct marked_text *chat,
                           size_t most, struct buffer *tokens, struct error *error);
