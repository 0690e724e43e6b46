/* Tracks which bytes of JSON text are inside strings, without parsing it. */
#pragma once

#include <stdbool.h>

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
