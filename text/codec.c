/* Joins the tokenizer to the chat template. */
#include "text/codec.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/file.h"
#include "runtime/json_file.h"
#include "text/conversation.h"
#include "text/dialect.h"
#include "text/role_markers.h"

struct codec {
    const troupe_allocator *allocator;
    struct tokenizer *tokenizer;
    struct chat_template *template; /* or NULL */
    struct dialect dialect;
    int32_t end_token;
    bool trusts_control_tokens;
};

static bool end_token_load(struct codec *codec, const char *folder, struct error *error)
{
    static const char file_name[] = "tokenizer_config.json";
    if (!file_exists(folder, file_name))
        return true;
    json_t *config = json_file_load(folder, file_name, error);
    if (!config)
        return false;
    const json_t *token = json_object_get(config, "eos_token");
    if (json_is_object(token))
        token = json_object_get(token, "content");
    if (json_is_string(token))
        codec->end_token =
            tokenizer_find(codec->tokenizer, json_string_value(token), json_string_length(token));
    json_decref(config);
    return true;
}

/* A template that is replaced still shows which tokens the model takes for role markers. */
static bool template_replace(struct codec *codec, const char *folder, const char *source,
                             struct error *error)
{
    chat_template_free(codec->template);
    return chat_template_load(&codec->template, folder, source, codec->allocator, error) &&
           (!codec->template ||
            role_markers_find(codec->tokenizer, codec->template, codec->allocator, error));
}

struct codec *codec_load(const troupe_options *options, const troupe_allocator *allocator,
                         struct error *error)
{
    struct codec *codec = allocator_new(allocator, 1, sizeof *codec);
    if (!codec) {
        error_no_memory(error);
        return NULL;
    }
    codec->allocator = allocator;
    codec->end_token = -1;
    codec->trusts_control_tokens = options->trust_control_tokens;
    const char *folder = options->model;
    codec->tokenizer = tokenizer_load(folder, allocator, error);
    if (codec->tokenizer && end_token_load(codec, folder, error) &&
        template_replace(codec, folder, NULL, error) &&
        (!options->chat_template ||
         template_replace(codec, folder, options->chat_template, error))) {
        codec->dialect = dialect_detect(codec->template, codec->tokenizer);
        return codec;
    }
    codec_free(codec);
    return NULL;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    chat_template_free(codec->template);
    tokenizer_free(codec->tokenizer);
    allocator_free(codec->allocator, codec);
}

const struct tokenizer *codec_tokenizer(const struct codec *codec)
{
    return codec->tokenizer;
}

const struct dialect *codec_dialect(const struct codec *codec)
{
    return &codec->dialect;
}

uint32_t codec_token_count(const struct codec *codec)
{
    return tokenizer_token_count(codec->tokenizer);
}

int32_t codec_end_token(const struct codec *codec)
{
    return codec->end_token;
}

bool codec_has_template(const struct codec *codec)
{
    return codec->template != NULL;
}

const char *codec_token_bytes(const struct codec *codec, int32_t token, size_t *size)
{
    const struct token *known = tokenizer_token(codec->tokenizer, token);
    *size = known ? known->size : 0;
    return known ? known->bytes : NULL;
}

static bool text_keep(struct buffer *text, const char *bytes, size_t size, struct error *error)
{
    return !text || buffer_append(text, bytes, size) || error_no_memory(error);
}

static bool prompt_encode(const struct codec *codec, const troupe_request *request, size_t most,
                          struct buffer *tokens, struct buffer *text, struct error *error)
{
    if (request->tools_json || request->template_kwargs_json) {
        const char *field = request->tools_json ? "tools_json" : "template_kwargs_json";
        return error_invalid(error, field,
                             "%s is for the chat template, which a prompt skips; send messages",
                             field);
    }
    size_t size = request->prompt_size ? request->prompt_size : strlen(request->prompt);
    if (!request_text_check(request->prompt, size, "prompt", error))
        return error_wrap(error, "prompt");
    return tokenizer_encode_prompt(codec->tokenizer, request->prompt, size, most, tokens, error) &&
           text_keep(text, request->prompt, size, error);
}

static bool chat_encode(const struct codec *codec, const troupe_request *request, size_t most,
                        struct buffer *tokens, struct buffer *text, struct error *error)
{
    if (!codec->template)
        return error_set(error, TROUPE_TEMPLATE,
                         "this model has no chat template; send a prompt instead of messages, or "
                         "give one with --chat-template");
    struct conversation conversation;
    struct marked_text rendered = marked_text_empty(codec->allocator);
    bool encoded = conversation_read(&conversation, request, codec->allocator, error);
    /* Only calls that Troupe could have made. Other templates may want them as they come. */
    if (encoded && codec->dialect.calls && !request->keep_markup)
        encoded = conversation_convert_calls(&conversation, error);
    struct chat chat = {conversation.messages, conversation.tools, conversation.variables,
                        time(NULL)};
    encoded = encoded && chat_template_render(codec->template, &chat, &rendered, error);
    if (codec->trusts_control_tokens)
        buffer_free(&rendered.from_caller);
    encoded = encoded && tokenizer_encode_chat(codec->tokenizer, &rendered, most, tokens, error) &&
              text_keep(text, rendered.text.bytes, rendered.text.size, error);
    marked_text_free(&rendered);
    conversation_free(&conversation);
    return encoded;
}

bool codec_encode(const struct codec *codec, const troupe_request *request, size_t most,
                  struct buffer *tokens, struct buffer *text, struct error *error)
{
    if ((request->prompt ? prompt_encode : chat_encode)(codec, request, most, tokens, text, error))
        return true;
    const char *chat_field = request->messages_json ? "messages_json" : "messages";
    if (!error->field && error->status != TROUPE_NO_MEMORY)
        error->field = request->prompt ? "prompt" : chat_field;
    return false;
}
