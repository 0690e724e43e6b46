/* A model's tokenizer and chat template together, which turn a request's input into tokens.
 * Immutable once loaded, so any number of threads may use it at once. */
#pragma once

#include "runtime/buffer.h"
#include "runtime/error.h"

struct codec;
struct reply_markup;
struct render_limit;
struct tokenizer;

/* Reads tokenizer.json, the files that add tokens to it, and the chat template if there is one. Of
 * the options, it uses model, chat_template, template_kwargs_json and trust_control_tokens. NULL on
 * failure. */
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
/* As troupe_tokenizer_info_json. */
const char *codec_info_json(const struct codec *codec);
/* The bytes that a token decodes to in the middle of a text. NULL if there is no such token. */
const char *codec_token_bytes(const struct codec *codec, int32_t token, size_t *size);

/* The name of a field that is set, and that only a chat may have. NULL if there is none. */
static inline const char *request_chat_field(const troupe_request *request)
{
    return request->tools_json             ? "tools_json"
           : request->template_kwargs_json ? "template_kwargs_json"
           : request->reasoning_effort     ? "reasoning_effort"
                                           : NULL;
}

/* Tokenizes a request whose input is prompt, messages or messages_json. Appends int32_t ids to
 * `tokens`, and the input's whole text to `text`, unless that is NULL.
 *
 * A prompt keeps its control tokens, and gains the tokens that the post-processor adds. A chat
 * gains none, and is refused if the template leaves out a message, a call or a tool. Errors name
 * the request's field. The call may give up with TROUPE_TOO_LONG once there are sure to be more
 * than `max` tokens. */
bool codec_encode(const struct codec *codec, const troupe_request *request, size_t max,
                  struct buffer *tokens, struct buffer *text, struct error *error);
/* As codec_encode, with a limit on rendering a chat. `limit` may be NULL. A failure at the limit
 * appends nothing. */
bool codec_encode_limited(const struct codec *codec, const troupe_request *request, size_t max,
                          struct render_limit *limit, struct buffer *tokens, struct buffer *text,
                          struct error *error);
