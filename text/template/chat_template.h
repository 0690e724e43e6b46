/* A model's chat template, rendered as transformers renders it. Rendering changes nothing in it, so
 * any number of threads may render at once. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "runtime/error.h"
#include "text/marked_text.h"
#include "text/template/render_limit.h"

struct chat_template;

/* The standard roles. */
enum chat_role {
    CHAT_ROLE_SYSTEM,
    CHAT_ROLE_USER,
    CHAT_ROLE_ASSISTANT,
    CHAT_ROLE_TOOL,
    CHAT_ROLE_DEVELOPER,
    CHAT_ROLE_IPYTHON,
    CHAT_ROLE_FUNCTION,
    CHAT_ROLE_COUNT,
};

enum chat_part_kind {
    PART_CONTENT,   /* a message's content, unless it is blank */
    PART_CALL,      /* the name in one of a message's tool_calls, or in its function_call */
    PART_ARGUMENTS, /* the arguments of such a call, unless it has none */
    PART_TOOL,      /* the name of one of the tools */
};

struct chat_part {
    enum chat_part_kind kind;
    uint32_t index; /* the index of the message or tool */
    uint32_t call;  /* the index in tool_calls */
    /* For omitted content: the offset in the output of the name of the message's first call, or
     * 0. */
    size_t call_offset;
};

/* Every string and number in a chat, keys included, is marked as the caller's in the output. There
 * is one exception. Templates build markers such as '<|' + message.role + '|>', so a message's role
 * counts as the template's own text if it is exactly system, user, assistant, tool, developer,
 * ipython or function. */
struct chat {
    const json_t *messages;  /* an array, not empty */
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* an object, or NULL; add_generation_prompt is true unless set here */
    time_t now;              /* for strftime_now */
};

/* Loads from chat_template.jinja, tokenizer_config.json or a processor's files. Succeeds with NULL
 * if the folder has no template. A template that does not parse fails only when it is rendered, so
 * the model can still serve raw prompts. `source`, unless NULL, replaces the folder's templates,
 * and must parse now. */
bool chat_template_load(struct chat_template **template, const char *folder, const char *source,
                        const troupe_allocator *allocator, struct error *error);
/* Accepts NULL. */
void chat_template_free(struct chat_template *template);

/* Sets whether the template gets this role's text as [{"type": "text", "text": TEXT}]. */
void chat_template_wrap_content(struct chat_template *template, enum chat_role role, bool wraps);

/* The source of the model's default template, or NULL if it has only others. */
const char *chat_template_source(const struct chat_template *template);
/* Whether its source has this text anywhere. */
bool chat_template_mentions(const struct chat_template *template, const char *text);

/* The check that rendering makes of a chat's variables. Accepts NULL. */
bool chat_template_check_variables(const json_t *variables, struct error *error);

/* Appends valid UTF-8 to `out`, or nothing on failure. An error in the template, its own
 * raise_exception, and a limit in sandbox.h all give TROUPE_TEMPLATE, with the line and column. */
bool chat_template_render(const struct chat_template *template, const struct chat *chat,
                          struct marked_text *out, struct error *error);
/* As chat_template_render, and also appends to `omitted` each chat_part that has no byte in the
 * output. `limit` may be NULL. */
bool chat_template_trace(const struct chat_template *template, const struct chat *chat,
                         struct render_limit *limit, struct marked_text *out,
                         struct buffer *omitted, struct error *error);
