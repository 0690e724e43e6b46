/* Tries each known format. A template uses a format if the reply parser, given that format, can
 * read back the sample call that the template writes. */
#include "text/reply/reply_markup.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/json_text.h"
#include "text/reply/reply_parser.h"

#define SPACE " \t\r\n"

static const struct call_format formats[] = {
    /* Hermes and Qwen */
    {CALL_OBJECT, "<tool_call>", "\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>",
     .name_key = "name", .arguments_key = "arguments", .end = "</tool_call>"},
    /* Mistral */
    {CALL_OBJECT, "[TOOL_CALLS]", "[", ", ", "]", .name_key = "name", .arguments_key = "arguments",
     .is_list = true},
    /* Llama 3 */
    {CALL_OBJECT, NULL, "", NULL, "", true, .name_key = "name", .arguments_key = "parameters"},
};

static const struct reasoning_format {
    const char *mention; /* shows that a template uses the format */
    struct reply_markup markup;
} reasoning_formats[] = {
    {"think>", {.markers = {"<think>", "</think>"}, .think_label = ""}},
    {"[/THINK]", {.markers = {"[THINK]", "[/THINK]"}, .think_label = ""}},
    {"<|channel>thought", {.markers = {"<|channel>", "<channel|>"}, .think_label = "thought"}},
    {"<|channel|>" ANSWER_CHANNEL,
     {.markers = {"<|channel|>", "<|end|>", [MARKER_HEADER] = "<|start|>", "<|message|>"},
      .think_label = "analysis"}},
};

static struct reply_markup reasoning_detect(const struct chat_template *template)
{
    for (size_t i = 0; template && i < COUNT_OF(reasoning_formats); i++) {
        if (chat_template_mentions(template, reasoning_formats[i].mention))
            return reasoning_formats[i].markup;
    }
    return (struct reply_markup){0};
}

static bool call_is_sample(const struct reply_parts *parts, struct probe *probe)
{
    size_t count = reply_parts_count(parts);
    size_t first = count > 0 && reply_parts_get(parts, 0).kind == TROUPE_PART_REASONING;
    if (count != first + 2 || reply_parts_get(parts, first).kind != TROUPE_PART_CALL)
        return false;
    const char *name = reply_parts_get(parts, first).text;
    const char *text = reply_parts_get(parts, first + 1).text;
    json_error_t syntax;
    json_t *arguments = json_text_parse(text, strlen(text), 0, &syntax);
    probe->is_out_of_memory |= !arguments && json_error_code(&syntax) == json_error_out_of_memory;
    const char *value = json_string_value(json_object_get(arguments, "key"));
    bool is_sample =
        strcmp(name, SAMPLE_TOOL_NAME) == 0 && value && strcmp(value, SAMPLE_VALUE) == 0;
    json_decref(arguments);
    return is_sample;
}

/* Whether the turn starts with the sample call. */
static bool turn_reads_back(const char *turn, const struct reply_markup *markup,
                            struct probe *probe)
{
    const troupe_allocator *allocator = probe->output.text.allocator;
    struct reply_style style = {
        .markup = markup,
        .reasoning = markup->markers[MARKER_THINK] ? REASONING_POSSIBLE : REASONING_NONE,
        .tool_names = (const char *const[]){SAMPLE_TOOL_NAME},
        .tool_count = 1,
        .is_single_call = true,
    };
    struct reply_parts parts = reply_parts_empty(allocator);
    struct reply_parser parser = reply_parser_new(&style, 0, allocator);
    buffer_append(&parser.held, turn, strlen(turn));
    reply_parser_advance(&parser, true, &parts);
    probe->is_out_of_memory |= reply_parts_has_failed(&parts);
    bool reads_back = call_is_sample(&parts, probe);
    reply_parser_free(&parser);
    reply_parts_free(&parts);
    return reads_back;
}

/* The parser tolerates a missing end marker, list or key, but a forced call is written with them,
 * so the template must write them too. */
static bool turn_has_form(const char *turn, const struct call_format *format)
{
    const char *start = format->start ? strstr(turn, format->start) : turn;
    if (!start || !strstr(start, format->arguments_key) ||
        (format->end && !strstr(start, format->end)))
        return false;
    start += format->start ? strlen(format->start) : 0;
    return start[strspn(start, SPACE)] == (format->is_list ? '[' : '{');
}

/* Renders one chat with a call and one with a plain answer. The assistant's turn starts where the
 * two first differ, or at a marker that spans that point. */
static bool template_writes(struct probe *probe, const struct template_traits *traits,
                            const struct reply_markup *markup)
{
    probe->ends_turn = true;
    probe_render(probe, SAMPLE_QUESTION "," SAMPLE_MESSAGE("assistant", "Zqanswer"));
    struct buffer plain = probe_take_text(probe);
    const char *text = template_traits_render_call(traits, probe);
    size_t common = 0;
    while (common < plain.size && text[common] && text[common] == plain.bytes[common])
        common++;
    buffer_free(&plain);

    const char *turn = text + common;
    const char *marker = markup->calls->start;
    const char *found = marker ? strstr(turn - MIN(common, strlen(marker) - 1), marker) : NULL;
    turn = found && found < turn ? found : turn;
    return turn_has_form(turn, markup->calls) && turn_reads_back(turn, markup, probe);
}

/* A template that writes no calls, such as SmolLM3's, may still show the model an example of
 * one. */
static bool template_teaches(struct probe *probe, const struct call_format *format)
{
    if (!format->end)
        return false;
    probe->ends_turn = false;
    const char *text = probe_render(probe, SAMPLE_QUESTION);
    while ((text = strstr(text, format->start))) {
        text += strlen(format->start);
        text += strspn(text, SPACE);
        const char *end = strstr(text, format->end);
        const char *key = strstr(text, "\"arguments\":");
        if (strncmp(text, "{\"name\":", strlen("{\"name\":")) == 0 && end && key && key < end)
            return true;
    }
    return false;
}

static struct reply_markup reply_markup_with_calls(struct reply_markup markup,
                                                   const struct call_format *format)
{
    markup.calls = format;
    markup.markers[MARKER_CALL] = format->start;
    markup.markers[MARKER_CALL_END] = format->end;
    return markup;
}

struct reply_markup reply_markup_detect(struct probe *probe, const struct template_traits *traits,
                                        const struct tokenizer *tokenizer)
{
    struct reply_markup markup = reasoning_detect(probe->template);
    for (size_t i = 0; !markup.calls && i < COUNT_OF(formats); i++) {
        struct reply_markup tried = reply_markup_with_calls(markup, &formats[i]);
        if (traits->shows_calls ? template_writes(probe, traits, &tried)
                                : template_teaches(probe, &formats[i]))
            markup = tried;
    }
    for (enum marker marker = 0; marker < MARKERS; marker++) {
        const char *text = markup.markers[marker];
        markup.tokens[marker] = text ? tokenizer_find(tokenizer, text, strlen(text)) : -1;
    }
    return markup;
}

enum marker reply_markup_token_at(const struct reply_markup *markup, const char *text)
{
    enum marker found = MARKERS;
    size_t found_size = 0;
    for (enum marker marker = 0; marker < MARKERS; marker++) {
        size_t size = markup->tokens[marker] < 0 ? 0 : strlen(markup->markers[marker]);
        if (size > found_size && strncmp(text, markup->markers[marker], size) == 0) {
            found = marker;
            found_size = size;
        }
    }
    return found;
}
