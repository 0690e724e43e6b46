/* A model's parsed templates and special tokens, as loading leaves them for rendering. */
#pragma once

#include "text/template/chat_template.h"
#include "text/template/syntax/syntax.h"

enum template_use {
    TEMPLATE_DEFAULT,
    TEMPLATE_TOOL_USE, /* preferred when the chat has tools */
    TEMPLATE_USE_COUNT,
};

struct parsed_template {
    bool present;
    struct str source;
    const struct statement *body;
    const struct error *failure; /* why it did not parse, or NULL */
};

struct chat_template {
    troupe_allocator allocator;
    struct arena arena; /* holds the fields below */
    struct parsed_template uses[TEMPLATE_USE_COUNT];
    struct dict *special_tokens; /* bos_token and the like */
    bool wraps_content[CHAT_ROLE_COUNT];
};
