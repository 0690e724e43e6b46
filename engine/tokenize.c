/* Tokenizing on the caller's thread, with or without an engine. */
#include "engine/engine.h"
#include "engine/sized.h"
#include "runtime/float_mode.h"
#include "runtime/host_buffer.h"
#include "text/reply/text_stream.h"

static bool tokenizer_open(const troupe_options *options, troupe_tokenizer **out,
                           struct error *error)
{
    troupe_tokenizer *tokenizer = host_buffer_new(options_allocator(options), sizeof *tokenizer);
    if (!tokenizer)
        return error_no_memory(error);
    tokenizer->fork_guard = fork_guard_new();
    tokenizer->allocator = *options_allocator(options);
    tokenizer->codec = codec_load(options, &tokenizer->allocator, error);
    if (!tokenizer->codec) {
        host_buffer_free(tokenizer);
        return false;
    }
    *out = tokenizer;
    return true;
}

troupe_status troupe_tokenizer_open(const troupe_options *options, troupe_tokenizer **tokenizer,
                                    troupe_error **error)
{
    if (!tokenizer)
        return outcome_report_null("tokenizer", error);
    *tokenizer = NULL;
    struct error cause;
    troupe_options read;
    fenv_t mode = float_mode_enter();
    bool opened =
        sized_read_options(&read, options, &cause) && tokenizer_open(&read, tokenizer, &cause);
    float_mode_leave(&mode);
    return outcome_report(opened, &cause, options_allocator(&read), error);
}

void troupe_tokenizer_close(troupe_tokenizer *tokenizer)
{
    if (!tokenizer || !fork_guard_passes(tokenizer->fork_guard))
        return;
    codec_free(tokenizer->codec);
    host_buffer_free(tokenizer);
}

const troupe_tokenizer *troupe_engine_tokenizer(const troupe_engine *engine)
{
    return engine && engine->tokenizer.codec ? &engine->tokenizer : NULL;
}

const char *troupe_tokenizer_info_json(const troupe_tokenizer *tokenizer)
{
    return tokenizer ? codec_info_json(tokenizer->codec) : NULL;
}

const char *troupe_token_bytes(const troupe_tokenizer *tokenizer, int32_t token, size_t *size)
{
    if (!size)
        return NULL;
    *size = 0;
    return tokenizer ? codec_token_bytes(tokenizer->codec, token, size) : NULL;
}

static bool tokens_spell(const struct codec *codec, const struct buffer *tokens,
                         struct buffer *text, struct error *error)
{
    struct text_stream_config config = {.codec = codec, .keep_special_tokens = true};
    struct text_stream *stream = text_stream_new(&config, text->allocator);
    if (!stream)
        return error_no_memory(error);
    for (size_t i = 0; i < tokens->size / sizeof(int32_t); i++)
        text_stream_push(stream, ((const int32_t *)tokens->bytes)[i], text);
    text_stream_finish(stream, text);
    text_stream_free(stream);
    return !(tokens->failed || text->failed) || error_no_memory(error);
}

/* The text is spelt from the tokens if the input is tokens, or may have been truncated. */
static bool input_encode(const struct codec *codec, const troupe_request *params,
                         struct buffer *tokens, struct buffer *text, struct error *error)
{
    if (params->prompt_tokens) {
        size_t count = request_kept_count(params, params->prompt_token_count);
        buffer_append(tokens, params->prompt_tokens + params->prompt_token_count - count,
                      count * sizeof(int32_t));
        return tokens_spell(codec, tokens, text, error);
    }
    if (!codec_encode(codec, params, SIZE_MAX, tokens, text, error))
        return false;
    if (tokens->size / sizeof(int32_t) < request_kept_count(params, SIZE_MAX))
        return true;
    buffer_truncate(text, 0);
    return tokens_spell(codec, tokens, text, error);
}

static bool prompt_pack(const struct buffer *tokens, const struct buffer *text, troupe_prompt **out,
                        struct error *error)
{
    troupe_prompt *prompt =
        host_buffer_new(text->allocator, sizeof *prompt + tokens->size + text->size + 1);
    if (!prompt)
        return error_no_memory(error);
    char *next = (char *)(prompt + 1);
    prompt->tokens = buffer_copy_out(tokens, &next);
    prompt->token_count = tokens->size / sizeof *prompt->tokens;
    prompt->text = buffer_copy_out(text, &next);
    prompt->text_size = text->size;
    *out = prompt;
    return true;
}

static bool tokenize(const troupe_tokenizer *tokenizer, const troupe_request *params,
                     troupe_prompt **prompt, struct error *error)
{
    const struct codec *codec = tokenizer->codec;
    struct vocabulary vocabulary = {.codec = codec, .size = codec_token_count(codec)};
    struct buffer tokens = {.allocator = &tokenizer->allocator};
    struct buffer text = {.allocator = &tokenizer->allocator};
    bool made = request_check_input(params, &vocabulary, error) &&
                input_encode(codec, params, &tokens, &text, error) &&
                prompt_pack(&tokens, &text, prompt, error);
    buffer_free(&tokens);
    buffer_free(&text);
    return made;
}

troupe_status troupe_tokenize(const troupe_tokenizer *tokenizer, const troupe_request *request,
                              troupe_prompt **prompt, troupe_error **error)
{
    if (prompt)
        *prompt = NULL;
    if (!tokenizer || !prompt)
        return outcome_report_null("tokenizer or prompt", error);
    struct error cause;
    troupe_request params;
    fenv_t mode = float_mode_enter();
    bool made = fork_guard_check(tokenizer->fork_guard, &cause) &&
                sized_read_request(&params, request, &cause) &&
                tokenize(tokenizer, &params, prompt, &cause);
    float_mode_leave(&mode);
    return outcome_report(made, &cause, &tokenizer->allocator, error);
}

void troupe_prompt_release(troupe_prompt *prompt)
{
    host_buffer_free(prompt);
}
