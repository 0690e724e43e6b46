/* An optional limit on one render, lower than the sandbox's own, for a thread that must not be held
 * up for long. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The steps and memory that a render may use for each byte of text_bytes. */
enum {
    RENDER_STEPS_PER_BYTE = 4,
    RENDER_MEMORY_PER_BYTE = 64,
};

struct render_limit {
    size_t text_bytes; /* the limit for any one string, the output included */
    /* Set if a render stopped at this limit. Its error then says nothing about the chat. */
    bool is_exceeded;
};
