/* Tracks which bytes of JSON text are inside strings, without parsing it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeroed at the start of the text. */
struct json_quotes {
    bool is_in_string;
    bool is_escaped;
};

/* Consumes the text's next byte. True if the byte is a string's contents or its closing quote. */
static inline bool json_quotes_step(struct json_quotes *quotes, char byte)
{
    bool was_in_string = quotes->is_in_string;
    quotes->is_in_string ^= byte == '"' && !quotes->is_escaped;
    quotes->is_escaped = was_in_string && byte == '\\' && !quotes->is_escaped;
    return was_in_string;
}

/* True unless the text of a JSON object was cut short. */
static inline bool json_object_is_closed(const char *text, size_t size)
{
    struct json_quotes quotes = {0};
    size_t depth = 0;
    for (size_t i = 0; i < size; i++) {
        if (json_quotes_step(&quotes, text[i]))
            continue;
        depth += text[i] == '{';
        if (text[i] == '}' && --depth == 0)
            return true;
    }
    return false;
}
