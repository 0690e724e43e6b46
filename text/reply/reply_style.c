/* Derives a reply's style from the request's tools and the end of its prompt. */
#include "text/reply/reply_style.h"

#include <stdio.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/chat/request_text.h"
#include "text/grammar/interner.h"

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

/* Where the last message starts: at the last control token, since no message can spell one. */
static size_t last_turn_start(const struct codec *codec, const int32_t *tokens, size_t count)
{
    while (count-- > 0) {
        const struct token *token = tokenizer_token(codec_tokenizer(codec), tokens[count]);
        if (token && token->is_control)
            return count;
    }
    return 0;
}

static bool text_has(const struct buffer *text, const char *part)
{
    return text->size > 0 && memmem(text->bytes, text->size, part, strlen(part));
}

static enum reasoning reasoning_of(const struct reply_style *style, const struct buffer *tail)
{
    const char *const *markers = style->markup->markers;
    char opening[32];
    snprintf(opening, sizeof opening, "%s%s", markers[MARKER_THINK], style->markup->think_label);
    if (text_ends_with(tail, opening))
        return REASONING_OPEN;
    if (!style->is_continued)
        return text_ends_with(tail, markers[MARKER_THINK_END]) ? REASONING_NONE
                                                               : REASONING_POSSIBLE;
    if (markers[MARKER_HEADER])
        return REASONING_NONE;
    /* A template may write an empty block before a message that opens one of its own. */
    struct buffer rest = *tail;
    const char *end = markers[MARKER_THINK_END];
    for (char *found; rest.size && (found = memmem(rest.bytes, rest.size, end, strlen(end)));) {
        rest.size -= (size_t)(found + strlen(end) - rest.bytes);
        rest.bytes = found + strlen(end);
    }
    return text_has(&rest, opening)  ? REASONING_OPEN
           : rest.size == tail->size ? REASONING_POSSIBLE
                                     : REASONING_NONE;
}

static bool reasoning_read(struct reply_style *style, const struct codec *codec,
                           const struct buffer *prompt, struct error *error)
{
    if (!style->markup->markers[MARKER_THINK])
        return true;
    struct buffer tail = {.allocator = prompt->allocator};
    size_t count = prompt->size / sizeof(int32_t);
    const int32_t *tokens = (const int32_t *)prompt->bytes;
    size_t start = style->is_continued ? last_turn_start(codec, tokens, count)
                                       : count - MIN(count, TAIL_TOKENS);
    for (size_t i = start; i < count; i++) {
        size_t size;
        const char *bytes = codec_token_bytes(codec, tokens[i], &size);
        buffer_append(&tail, bytes, size);
    }
    style->reasoning = reasoning_of(style, &tail);
    bool has_failed = tail.failed;
    buffer_free(&tail);
    return !has_failed || error_no_memory(error);
}

/* Checks that each tool has a name, and adds those names to the set. */
static bool names_collect(const json_t *tools, struct interner *known, struct error *error)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const char *name = tool_name(tools, i);
        if (!name || !*name)
            return error_invalid(error, "tools_json",
                                 "tools[%zu] must be like {\"type\": \"function\", \"function\": "
                                 "{\"name\": ...}}",
                                 i);
        if (!interner_add(known, name, strlen(name) + 1, &(uint32_t){0}))
            return error_no_memory(error);
    }
    return true;
}

/* The name's entry in the set. NULL, with an error about `field`, if no tool has that name. */
static struct interned *name_find(struct interner *known, const char *name, const char *field,
                                  struct error *error)
{
    uint32_t count = known->count;
    uint32_t number;
    if (!interner_add(known, name, strlen(name) + 1, &number))
        *error = error_out_of_memory;
    else if (number == count)
        error_format(error, TROUPE_INVALID, field, "no tool is named \"%.80s\"", name);
    else
        return interner_entry(known, number);
    return NULL;
}

/* Sets the value of each entry to whether allowed_tools lets that tool be called. */
static bool allowed_mark(struct interner *known, const troupe_request *request, struct error *error)
{
    for (uint32_t i = 0; i < known->count; i++)
        interner_entry(known, i)->value = request->allowed_tool_count == 0;
    for (size_t i = 0; i < request->allowed_tool_count; i++) {
        struct interned *entry =
            name_find(known, request->allowed_tools[i], "allowed_tools", error);
        if (!entry)
            return false;
        entry->value = true;
    }
    if (!request->tool_name)
        return true;
    const struct interned *named = name_find(known, request->tool_name, "tool_name", error);
    return named && (named->value ||
                     error_invalid(error, "tool_name",
                                   "the tool \"%.80s\" must be called, but allowed_tools lacks it",
                                   request->tool_name));
}

/* The kinds by which the parser reads an argument, which lack KIND_STRING if a string is quoted. */
static unsigned kinds_to_read(const struct call_format *format, const json_t *function,
                              unsigned kinds)
{
    bool is_strict = json_is_true(json_object_get(function, "strict"));
    return is_strict && strict_string_needs_quotes(format, kinds) ? kinds & ~KIND_STRING : kinds;
}

/* The properties outlive the request's JSON, so their names are copied. */
static void properties_read(const struct call_format *format, const json_t *function,
                            struct schema_properties *properties, struct arena *arena)
{
    if (!schema_properties_list(json_object_get(function, "parameters"), arena, properties)) {
        arena->failed = true;
        return;
    }
    struct schema_property *list = (struct schema_property *)properties->list;
    for (size_t i = 0; i < properties->count; i++) {
        list[i].name = arena_copy(arena, list[i].name, strlen(list[i].name));
        list[i].kinds = kinds_to_read(format, function, list[i].kinds);
    }
    properties->other_kinds = kinds_to_read(format, function, properties->other_kinds);
}

static bool callable_list(struct reply_style *style, const json_t *tools, struct interner *known,
                          const char *wanted, struct arena *arena, struct error *error)
{
    const char **names = arena_new(arena, json_array_size(tools), sizeof *names);
    bool needs_types = style->markup->calls->layout == CALL_TAGGED;
    struct schema_properties *properties =
        needs_types ? arena_new(arena, json_array_size(tools), sizeof *properties) : NULL;
    for (size_t i = 0; !arena->failed && i < json_array_size(tools); i++) {
        const char *name = tool_name(tools, i);
        const struct interned *entry = name_find(known, name, "tools_json", error);
        if (!entry)
            return false;
        if (!entry->value || (wanted && strcmp(name, wanted) != 0))
            continue;
        if (properties)
            properties_read(style->markup->calls, tool_function(tools, i),
                            &properties[style->tool_count], arena);
        names[style->tool_count++] = arena_copy(arena, name, strlen(name));
    }
    style->tool_names = names;
    style->tool_properties = properties;
    return !arena->failed || error_no_memory(error);
}

static bool names_read(struct reply_style *style, const json_t *tools,
                       const troupe_request *request, struct arena *arena, struct error *error)
{
    struct interner known = interner_empty(arena->allocator);
    bool is_read = names_collect(tools, &known, error) && allowed_mark(&known, request, error) &&
                   callable_list(style, tools, &known, request->tool_name, arena, error);
    interner_free(&known);
    return is_read;
}

static bool tools_read(struct reply_style *style, const troupe_request *request,
                       const json_t *tools, struct arena *arena, struct error *error)
{
    bool is_forced = request_forces_call(request);
    if (json_array_size(tools) == 0 || request->tool_choice == TROUPE_TOOLS_NONE)
        return !is_forced ||
               error_invalid(error, "tool_choice", "a call is required, but no tool may be called");
    if (style->markup->has_unknown_format && !is_forced) {
        if (request->keep_markup)
            return true;
        error_format(
            error, TROUPE_UNSUPPORTED, "tools_json",
            "this model's chat template writes tool calls in a format that Troupe does not parse; "
            "force a call with tool_choice, set keep_markup and parse the calls yourself, or give "
            "another template with --chat-template");
        return false;
    }
    style->is_single_call =
        request->single_tool_call || request->tool_name || style->markup->calls->is_single;
    return names_read(style, tools, request, arena, error);
}

/* A caller that parses calls itself gets the model's own, unless it asks for a constraint. */
static bool calls_need_mask(const struct reply_style *style, const troupe_request *request,
                            const json_t *tools)
{
    bool is_asked = request_forces_call(request) || request->allowed_tool_count > 0;
    for (size_t i = 0; i < json_array_size(tools); i++)
        is_asked |= tool_is_strict(tools, i);
    return style->tool_names && (is_asked || !request->keep_markup);
}

bool reply_style_make(struct reply_style *style, const struct codec *codec,
                      const troupe_request *request, const struct buffer *prompt,
                      struct arena *arena, struct error *error)
{
    bool is_chat = request->messages || request->messages_json;
    *style = (struct reply_style){
        .markup = codec_markup(codec),
        .keeps_markup = request->keep_markup,
        .has_form = request_has_form(request),
        .is_continued = request->continue_final_message,
        .strips_space = is_chat && !request->continue_final_message &&
                        tokenizer_strips_first_space(codec_tokenizer(codec)),
    };
    json_t *tools = NULL;
    bool is_made = (!is_chat || reasoning_read(style, codec, prompt, error)) &&
                   request_json_read(&tools, request->tools_json, "tools_json", error) &&
                   tools_read(style, request, tools, arena, error);
    style->needs_grammar = style->has_form || calls_need_mask(style, request, tools);
    json_decref(tools);
    return is_made;
}
