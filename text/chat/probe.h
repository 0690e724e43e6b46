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
    bool has_tools;                       /* samples come with one tool */
    bool ends_turn;                       /* samples get no generation prompt */
    struct marked_text output;            /* of the last sample */
    bool is_out_of_memory;
};

struct probe probe_new(const struct chat_template *template, const troupe_allocator *allocator);
/* Frees the probe. Fails if memory ever ran out, as its findings may then be wrong. */
bool probe_end(struct probe *probe, struct error *error);

/* Renders the messages that the format spells, less the brackets around them. Returns the text,
 * which lasts until the next sample, and is empty if the template refuses them. */
PRINTF_LIKE(2) const char *probe_render(struct probe *probe, const char *format, ...);
/* Takes over the last sample's text. Its bytes may be NULL. */
struct buffer probe_take_text(struct probe *probe);
