/* The table of formats for tool calls. */
#include "text/dialect.h"

#include <string.h>

#include "runtime/integer.h"

static const struct {
    const char *sign;
    const char *false_sign; /* of a later format, which has the same markers around other text */
    struct call_format format;
} formats[] = {
    /* Hermes and Qwen */
    {"<tool_call>", "<function=", {"<tool_call>", "</tool_call>", .arguments_key = "arguments"}},
    /* Mistral */
    {"[TOOL_CALLS]", "[ARGS]", {"[TOOL_CALLS]", .arguments_key = "arguments", .is_list = true}},
    /* Llama 3 */
    {"\"parameters\": dictionary", NULL, {.arguments_key = "parameters", .is_single = true}},
};

struct dialect dialect_detect(const struct chat_template *template,
                              const struct tokenizer *tokenizer)
{
    struct dialect dialect = {0};
    for (size_t i = 0; template && !dialect.calls && i < COUNT_OF(formats); i++) {
        if (chat_template_mentions(template, formats[i].sign) &&
            !(formats[i].false_sign && chat_template_mentions(template, formats[i].false_sign))) {
            dialect.calls = &formats[i].format;
            dialect.markers[MARKER_CALL] = dialect.calls->start;
            dialect.markers[MARKER_CALL_END] = dialect.calls->end;
        }
    }
    if (template && chat_template_mentions(template, "think>")) {
        dialect.markers[MARKER_THINK] = "<think>";
        dialect.markers[MARKER_THINK_END] = "</think>";
    }
    for (enum marker marker = 0; marker < MARKERS; marker++) {
        const char *text = dialect.markers[marker];
        dialect.tokens[marker] = text ? tokenizer_find(tokenizer, text, strlen(text)) : -1;
    }
    return dialect;
}
