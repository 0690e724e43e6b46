/* Renders sample chats while a model loads, to learn what its template does with them. */
#pragma once

#include "text/template/chat_template.h"

/* Samples are written as JSON. Words that start with Zq occur in no template. */
#define SAMPLE_MESSAGE(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define SAMPLE_QUESTION SAMPLE_MESSAGE("user", "Zqask")
#define SAMPLE_TOOL_NAME "Zqtool"
#define SAMPLE_VALUE "Zqvalue"
#define SAMPLE_ARGUMENTS "{\"key\": \"" SAMPLE_VALUE "\"}"

struct probe {
    const struct chat_template *template; /* or NULL, which renders nothing */
    bool has_tools;                       /* render the samples with one tool */
    const char *tools_json;               /* other tools to render them with, or NULL */
    bool ends_turn;                       /* render the samples without a generation prompt */
    struct marked_text output;            /* the output for the last sample */
    bool is_out_of_memory;
};

struct probe probe_new(const struct chat_template *template, const troupe_allocator *allocator);
/* Frees the probe. Fails if memory ever ran out, as its findings may then be wrong. */
bool probe_end(struct probe *probe, struct error *error);

/* Renders a list of messages, which `format` gives as JSON without the enclosing brackets. Returns
 * the text, which is valid until the next sample, and is empty if the template refuses the
 * messages. */
PRINTF_LIKE(2) const char *probe_render(struct probe *probe, const char *format, ...);
/* Takes ownership of the last sample's text. Its `bytes` may be NULL. */
struct buffer probe_take_text(struct probe *probe);
