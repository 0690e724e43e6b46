/* Joins the tokenizer to the chat template. */
#include "text/codec.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/json_file.h"
#include "runtime/json_text.h"
#include "runtime/utf8.h"
#include "text/chat/chat_variables.h"
#include "text/chat/content_form.h"
#include "text/chat/conversation.h"
#include "text/chat/conversation_fit.h"
#include "text/chat/conversation_render.h"
#include "text/chat/prompt_ending.h"
#include "text/chat/request_text.h"
#include "text/chat/role_markers.h"
#include "text/reply/reply_markup.h"
#include "text/template/special_tokens.h"

struct codec {
    const troupe_allocator *allocator;
    struct tokenizer *tokenizer;
    struct chat_template *template; /* or NULL */
    struct template_traits traits;
    struct template_traits traits_with_tools; /* a model may have a separate template for tools */
    struct reply_markup markup;
    struct arena arena; /* holds the markup's texts */
    struct chat_variables variables;
    struct buffer info_json;
    bool trusts_control_tokens;
};

/* The model's own template is loaded even if it will be replaced, because it shows which tokens the
 * model takes for role markers. */
static bool template_replace(struct codec *codec, const char *folder, const char *source,
                             struct error *error)
{
    chat_template_free(codec->template);
    return chat_template_load(&codec->template, folder, source, codec->allocator, error) &&
           (!codec->template ||
            (content_form_find(codec->template, codec->allocator, error) &&
             role_markers_find(codec->tokenizer, codec->template, codec->allocator, error)));
}

static bool template_probe(struct codec *codec, struct error *error)
{
    struct probe probe = probe_new(codec->template, codec->allocator);
    codec->traits = template_traits_find(&probe);
    probe.has_tools = true;
    codec->traits_with_tools = template_traits_find(&probe);
    codec->markup =
        reply_markup_detect(&probe, &codec->traits_with_tools, codec->tokenizer, &codec->arena);
    return probe_end(&probe, error);
}

/* A template that is not UTF-8 is left out, since it cannot be rendered either. */
static bool info_write(struct codec *codec, const char *folder, struct error *error)
{
    json_t *config = NULL;
    json_t *info = json_file_load_optional(&config, folder, TOKENIZER_CONFIG_FILE, error)
                       ? special_tokens_read(folder, config, error)
                       : NULL;
    json_decref(config);
    if (!info)
        return false;
    const char *source = codec->template ? chat_template_source(codec->template) : NULL;
    bool is_set = !source || utf8_valid_prefix(source, strlen(source)) < strlen(source) ||
                  json_object_set_new(info, "chat_template", json_string(source)) == 0;
    codec->info_json.allocator = codec->allocator;
    json_text_append(&codec->info_json, info, JSON_COMPACT);
    json_decref(info);
    return (is_set && !codec->info_json.failed) || error_no_memory(error);
}

struct codec *codec_load(const troupe_options *options, const troupe_allocator *allocator,
                         struct error *error)
{
    struct codec *codec = allocator_new(allocator, 1, sizeof *codec);
    if (!codec) {
        error_no_memory(error);
        return NULL;
    }
    codec->allocator = codec->arena.allocator = allocator;
    codec->trusts_control_tokens = options->trust_control_tokens;
    const char *folder = options->model;
    codec->tokenizer = tokenizer_load(folder, allocator, error);
    if (codec->tokenizer && template_replace(codec, folder, NULL, error) &&
        (!options->chat_template ||
         template_replace(codec, folder, options->chat_template, error)) &&
        template_probe(codec, error) && info_write(codec, folder, error) &&
        chat_variables_load(&codec->variables, codec->template, options->template_kwargs_json,
                            allocator, error))
        return codec;
    codec_free(codec);
    return NULL;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    buffer_free(&codec->info_json);
    chat_variables_free(&codec->variables);
    chat_template_free(codec->template);
    tokenizer_free(codec->tokenizer);
    arena_free(&codec->arena);
    allocator_free(codec->allocator, codec);
}

const struct tokenizer *codec_tokenizer(const struct codec *codec)
{
    return codec->tokenizer;
}

const struct reply_markup *codec_markup(const struct codec *codec)
{
    return &codec->markup;
}

uint32_t codec_token_count(const struct codec *codec)
{
    return tokenizer_token_count(codec->tokenizer);
}

int32_t codec_end_token(const struct codec *codec)
{
    return tokenizer_end_token(codec->tokenizer);
}

bool codec_has_template(const struct codec *codec)
{
    return codec->template != NULL;
}

const char *codec_info_json(const struct codec *codec)
{
    return codec->info_json.bytes;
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

static bool text_encode(const struct codec *codec, const troupe_request *request,
                        const struct marked_text *text, size_t max, struct buffer *tokens,
                        struct error *error)
{
    const struct tokenizer *tokenizer = codec->tokenizer;
    bool adds_tokens = request->prompt ? !request->no_special_tokens : request->chat_special_tokens;
    size_t kept_count = request->truncate_prompt_tokens;
    if (kept_count > 0 && kept_count < max)
        return tokenizer_encode_tail(tokenizer, text, adds_tokens, kept_count, tokens, error);
    if (adds_tokens)
        return tokenizer_encode_prompt(tokenizer, text, max, tokens, error);
    return tokenizer_encode_chat(tokenizer, text, max, tokens, error);
}

static bool prompt_encode(const struct codec *codec, const troupe_request *request, size_t max,
                          struct buffer *tokens, struct buffer *text, struct error *error)
{
    const char *field = request_chat_field(request);
    if (field)
        return error_invalid(error, field,
                             "%s is for the chat template, which a prompt skips; send messages",
                             field);
    size_t size = request->prompt_size ? request->prompt_size : strlen(request->prompt);
    if (!request_text_check(request->prompt, size, "prompt", error))
        return error_wrap(error, "prompt");
    const struct marked_text prompt = marked_text_view(request->prompt, size);
    return text_encode(codec, request, &prompt, max, tokens, error) &&
           text_keep(text, request->prompt, size, error);
}

static bool chat_render(const struct codec *codec, const troupe_request *request,
                        struct conversation *conversation, struct render_limit *limit,
                        struct marked_text *out, struct error *error)
{
    bool lists_tools = json_array_size(conversation->tools) > 0 &&
                       codec->traits_with_tools.hides_tools && !request->keep_markup;
    struct fit_options options = {
        .traits = conversation->tools ? &codec->traits_with_tools : &codec->traits,
        .format = codec->markup.calls,
        .call_example = lists_tools ? codec->markup.call_example : NULL,
        .keeps_markup = request->keep_markup,
        .allocator = codec->allocator,
    };
    bool is_continued = request->continue_final_message;
    if (!chat_variables_apply(&codec->variables, request, conversation, error) ||
        !conversation_fit(conversation, &options, error) ||
        (is_continued && !final_message_tag(conversation, codec->allocator, error)) ||
        !conversation_render(conversation, &options, codec->template, limit, out, error))
        return false;
    if (is_continued)
        return final_message_cut(out, error);
    return !request_forbids_thinking(request) ||
           !chat_variables_keep_thinking_off(&codec->variables, conversation) ||
           prompt_skip_thinking(out, &codec->markup, error);
}

static bool chat_encode(const struct codec *codec, const troupe_request *request, size_t max,
                        struct render_limit *limit, struct buffer *tokens, struct buffer *text,
                        struct error *error)
{
    if (!codec->template)
        return error_set(error, TROUPE_TEMPLATE,
                         "this model has no chat template; give one with --chat-template, or ask "
                         "for the completion of a prompt");
    struct conversation conversation;
    struct marked_text rendered = marked_text_empty(codec->allocator);
    bool encoded = conversation_read(&conversation, request, codec->allocator, error) &&
                   chat_render(codec, request, &conversation, limit, &rendered, error);
    conversation_free(&conversation);
    if (codec->trusts_control_tokens)
        buffer_free(&rendered.from_caller);
    encoded = encoded && text_encode(codec, request, &rendered, max, tokens, error) &&
              text_keep(text, rendered.text.bytes, rendered.text.size, error);
    marked_text_free(&rendered);
    return encoded;
}

bool codec_encode_limited(const struct codec *codec, const troupe_request *request, size_t max,
                          struct render_limit *limit, struct buffer *tokens, struct buffer *text,
                          struct error *error)
{
    if (request->prompt ? prompt_encode(codec, request, max, tokens, text, error)
                        : chat_encode(codec, request, max, limit, tokens, text, error))
        return true;
    const char *chat_field = request->messages_json ? "messages_json" : "messages";
    if (!error->field && error->status != TROUPE_NO_MEMORY)
        error->field = request->prompt ? "prompt" : chat_field;
    return false;
}

bool codec_encode(const struct codec *codec, const troupe_request *request, size_t max,
                  struct buffer *tokens, struct buffer *text, struct error *error)
{
    return codec_encode_limited(codec, request, max, NULL, tokens, text, error);
}
