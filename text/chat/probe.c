/* Parses a sample, and renders it. */
#include "text/chat/probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/json_text.h"

enum {
    SAMPLE_MAX_BYTES = 2048,
};

static const char sample_tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"" SAMPLE_TOOL_NAME "\","
    " \"description\": \"A tool\", \"parameters\": {\"type\": \"object\", \"required\": [\"key\"],"
    " \"properties\": {\"key\": {\"type\": \"string\", \"description\": \"A key\"}}}}}]";

struct probe probe_new(const struct chat_template *template, const troupe_allocator *allocator)
{
    return (struct probe){.template = template, .output = marked_text_empty(allocator)};
}

bool probe_end(struct probe *probe, struct error *error)
{
    marked_text_free(&probe->output);
    return !probe->is_out_of_memory || error_no_memory(error);
}

static json_t *sample_parse(struct probe *probe, const char *text)
{
    json_t *value = json_text_parse(text, strlen(text), 0, NULL);
    probe->is_out_of_memory |= !value;
    return value;
}

const char *probe_render(struct probe *probe, const char *format, ...)
{
    char items[SAMPLE_MAX_BYTES];
    char list[SAMPLE_MAX_BYTES + 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(items, sizeof items, format, arguments);
    va_end(arguments);
    snprintf(list, sizeof list, "[%s]", items);

    marked_text_free(&probe->output);
    json_t *messages = sample_parse(probe, list);
    json_t *tools = probe->has_tools
                        ? sample_parse(probe, probe->tools_json ? probe->tools_json : sample_tools)
                        : NULL;
    /* Many templates fail on an assistant's turn without these tokens, which a folder may lack. */
    json_t *variables = json_pack("{sb ss ss}", "add_generation_prompt", !probe->ends_turn,
                                  "bos_token", "<s>", "eos_token", "</s>");
    probe->is_out_of_memory |= !variables;
    struct chat chat = {.messages = messages, .tools = tools, .variables = variables};
    struct error error;
    if (probe->template && !probe->is_out_of_memory &&
        !chat_template_render(probe->template, &chat, &probe->output, &error))
        probe->is_out_of_memory = error.status == TROUPE_NO_MEMORY;
    json_decref(messages);
    json_decref(tools);
    json_decref(variables);
    return probe->output.text.size ? probe->output.text.bytes : "";
}

struct buffer probe_take_text(struct probe *probe)
{
    struct buffer text = probe->output.text;
    probe->output.text = (struct buffer){.allocator = text.allocator};
    return text;
}
