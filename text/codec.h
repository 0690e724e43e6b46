/* A model's text side, tokenizer and chat template together: how a request's input becomes tokens.
 * Immutable once loaded, so any number of threads may use it at once. */
#pragma once

#include "runtime/buffer.h"
#include "runtime/error.h"

struct codec;
struct reply_markup;
struct render_limit;
struct tokenizer;

/* Reads tokenizer.json, the files that add tokens to it, and the chat template if there is one.
 * It heeds the options' model, chat_template and trust_control_tokens. NULL on failure. */
struct codec *codec_load(const troupe_options *options, const troupe_allocator *allocator,
                         struct error *error);
/* Accepts NULL. */
void codec_free(struct codec *codec);

const struct tokenizer *codec_tokenizer(const struct codec *codec);
const struct reply_markup *codec_markup(const struct codec *codec);
/* One past the largest id. */
uint32_t codec_token_count(const struct codec *codec);
/* The tokenizer's eos_token, or -1. */
int32_t codec_end_token(const struct codec *codec);
bool codec_has_template(const struct codec *codec);
/* What a token adds in the middle of a text; NULL if there is no such token. */
const char *codec_token_bytes(const struct codec *codec, int32_t token, size_t *size);

/* Appends to `tokens` (int32_t) for a request whose one input is prompt, messages or messages_json,
 * and to `text`, unless NULL, what they were made from. A prompt keeps its control tokens and gains
 * what the post-processor adds; a chat gains nothing, and is refused if the template leaves out a
 * message, a call or a tool. Errors name the request's field. It may give
 * up with TROUPE_TOO_LONG once there are sure to be more than `most` tokens. */
bool codec_encode(const struct codec *codec, const troupe_request *request, size_t most,
                  struct buffer *tokens, struct buffer *text, struct error *error);
/* The same, with a limit on a chat's render, or NULL. A failure at the limit appends nothing. */
bool codec_encode_limited(const struct codec *codec, const troupe_request *request, size_t most,
                          struct render_limit *limit, struct buffer *tokens, struct buffer *text,
                          struct error *error);
