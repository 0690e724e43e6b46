/* Wraps jansson's calls, so that a lack of memory is an error. */
#include "text/chat/message_edit.h"

#include <string.h>

bool member_set(json_t *object, const char *key, json_t *value, struct error *error)
{
    return json_object_set_new(object, key, value) == 0 || error_no_memory(error);
}

bool list_append(json_t *list, json_t *value, struct error *error)
{
    return json_array_append_new(list, value) == 0 || error_no_memory(error);
}

void string_append(struct buffer *text, const char *separator, const json_t *string)
{
    if (text->size > 0 && json_string_length(string) > 0)
        buffer_append(text, separator, strlen(separator));
    buffer_append(text, json_string_value(string), json_string_length(string));
}

bool text_set(json_t *message, const char *key, struct buffer *text, struct error *error)
{
    json_t *string =
        text->failed ? NULL : json_stringn_nocheck(text->size ? text->bytes : "", text->size);
    buffer_free(text);
    return member_set(message, key, string, error);
}
