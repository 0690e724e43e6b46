/* Derives a reply's style from the request's tools and the end of its prompt. */
#include "text/reply/reply_style.h"

#include <stdio.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/chat/request_text.h"
#include "text/reply/reply_grammar.h"

enum {
    TAIL_TOKENS = 32, /* enough for a marker and its label, even with a token for each byte */
};

static bool text_ends_with(const struct buffer *text, const char *ending)
{
    if (!text->bytes)
        return false;
    size_t size = text->size;
    while (size > 0 && strchr(" \n", text->bytes[size - 1]))
        size--;
    size_t length = strlen(ending);
    return size >= length && memcmp(text->bytes + size - length, ending, length) == 0;
}

static bool reasoning_read(struct reply_style *style, const struct codec *codec,
                           const struct buffer *prompt, struct error *error)
{
    const char *const *markers = style->markup->markers;
    if (!markers[MARKER_THINK])
        return true;
    struct buffer tail = {.allocator = prompt->allocator};
    size_t count = prompt->size / sizeof(int32_t);
    for (size_t i = count - MIN(count, TAIL_TOKENS); i < count; i++) {
        size_t size;
        const char *bytes = codec_token_bytes(codec, ((const int32_t *)prompt->bytes)[i], &size);
        buffer_append(&tail, bytes, size);
    }
    char opening[32];
    snprintf(opening, sizeof opening, "%s%s", markers[MARKER_THINK], style->markup->think_label);
    if (text_ends_with(&tail, opening))
        style->reasoning = REASONING_OPEN;
    else if (!text_ends_with(&tail, markers[MARKER_THINK_END]))
        style->reasoning = REASONING_POSSIBLE;
    bool has_failed = tail.failed;
    buffer_free(&tail);
    return !has_failed || error_no_memory(error);
}

static bool names_read(struct reply_style *style, const json_t *tools, const char *wanted,
                       struct arena *arena, struct error *error)
{
    const char **names = arena_new(arena, json_array_size(tools), sizeof *names);
    bool is_found = !wanted;
    for (size_t i = 0; names && i < json_array_size(tools); i++) {
        const char *name = json_string_value(json_object_get(tool_function(tools, i), "name"));
        if (!name || !*name)
            return error_invalid(error, "tools_json",
                                 "tools[%zu] must be like {\"type\": \"function\", \"function\": "
                                 "{\"name\": ...}}",
                                 i);
        names[i] = arena_copy(arena, name, strlen(name));
        is_found |= wanted && strcmp(name, wanted) == 0;
    }
    if (arena->failed)
        return error_no_memory(error);
    style->tool_names = names;
    style->tool_count = json_array_size(tools);
    return is_found || error_invalid(error, "tool_name", "no tool is named \"%.80s\"", wanted);
}

static bool tools_read(struct reply_style *style, const troupe_request *request,
                       const json_t *tools, struct arena *arena, struct error *error)
{
    bool is_forced = request_forces_call(request);
    if (json_array_size(tools) == 0 || request->tool_choice == TROUPE_TOOLS_NONE)
        return !is_forced ||
               error_invalid(error, "tool_choice", "a call is required, but no tool may be called");
    const struct call_format *format = style->markup->calls;
    if (!format && request->keep_markup && !is_forced)
        return true;
    if (!format) {
        error_format(
            error, TROUPE_UNSUPPORTED, "tools_json",
            "this model's chat template writes tool calls in a format that Troupe does not parse; "
            "it parses the JSON of Hermes, Qwen2.5, Qwen3, Llama 3 and Mistral Nemo. Leave out the "
            "tools, set keep_markup and parse the calls yourself, or give another template with "
            "--chat-template");
        return false;
    }
    style->is_single_call = request->single_tool_call || request->tool_name || format->is_single;
    return names_read(style, tools, request->tool_name, arena, error);
}

bool reply_style_make(struct reply_style *style, const struct codec *codec,
                      const troupe_request *request, const struct buffer *prompt,
                      struct arena *arena, struct error *error)
{
    bool is_chat = request->messages || request->messages_json;
    *style = (struct reply_style){
        .markup = codec_markup(codec),
        .strips_space = is_chat && tokenizer_strips_first_space(codec_tokenizer(codec)),
    };
    json_t *tools = NULL;
    bool is_made = (!is_chat || reasoning_read(style, codec, prompt, error)) &&
                   request_json_read(&tools, request->tools_json, "tools_json", error) &&
                   tools_read(style, request, tools, arena, error);
    style->needs_grammar = is_made && reply_grammar_is_needed(style, request, tools);
    json_decref(tools);
    return is_made;
}
