/* A limit on one render that is lower than the sandbox's own, for a thread that must stay free. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a render may use for each byte of text that it may make. */
enum {
    RENDER_STEPS_PER_BYTE = 4,
    RENDER_MEMORY_PER_BYTE = 64,
};

struct render_limit {
    size_t text_bytes; /* of any one string, the output included */
    /* A render stopped at this limit. Its error says nothing about the chat. */
    bool is_exceeded;
};
