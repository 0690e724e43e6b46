/* Checks UTF-8, and parses JSON with jansson. */
#include "text/chat/request_text.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/json_text.h"
#include "runtime/utf8.h"

enum {
    PARSE_FLAGS = JSON_DECODE_ANY | JSON_ALLOW_NUL,
};

bool request_text_check(const char *text, size_t size, const char *field, struct error *error)
{
    size_t valid = utf8_valid_prefix(text, size);
    return valid == size ||
           error_invalid(error, field, "not valid UTF-8 at byte %zu (0x%02X); convert it to UTF-8",
                         valid, (unsigned)(uint8_t)text[valid]);
}

/* Parses text that jansson has refused. A huge number in a message is an id or the like, so it
 * keeps its digits. */
static json_t *repaired_parse(const char *text, const char *field, json_error_t *syntax,
                              bool *is_out_of_memory)
{
    struct buffer repaired = {.allocator = &allocator_system};
    json_text_repair(&repaired, text, strlen(text),
                     strcmp(field, "messages_json") == 0 ? JSON_HUGE_AS_STRING : JSON_HUGE_AS_REAL);
    *is_out_of_memory = repaired.failed;
    json_t *value = *is_out_of_memory
                        ? NULL
                        : json_text_parse(repaired.bytes, repaired.size, PARSE_FLAGS, syntax);
    buffer_free(&repaired);
    return value;
}

bool request_json_parse(json_t **value, const char *text, const char *field, json_type type,
                        struct error *error)
{
    if (!text)
        return true;
    size_t size = strlen(text);
    if (!request_text_check(text, size, field, error))
        return error_wrap(error, "%s", field);
    json_error_t syntax;
    *value = json_text_parse(text, size, PARSE_FLAGS, &syntax);
    bool is_out_of_memory = false;
    if (!*value && json_error_code(&syntax) != json_error_out_of_memory)
        *value = repaired_parse(text, field, &syntax, &is_out_of_memory);
    if (!*value && (is_out_of_memory || json_error_code(&syntax) == json_error_out_of_memory))
        return error_no_memory(error);
    if (!*value)
        return error_invalid(error, field, "%s is not valid JSON at line %d, column %d: %s", field,
                             syntax.line, syntax.column, syntax.text);
    return json_typeof(*value) == type || error_invalid(error, field, "%s must be a JSON %s", field,
                                                        type == JSON_ARRAY ? "array" : "object");
}

bool request_json_read(json_t **value, const char *text, const char *field, struct error *error)
{
    return request_json_parse(value, text, field,
                              strcmp(field, "tools_json") == 0 ? JSON_ARRAY : JSON_OBJECT, error);
}
