/* jansson keeps an object's members in order, which pairs each name with its value's text. */
#include "cli/commands/columns.h"

#include <stdlib.h>
#include <string.h>

#include "cli/api/field_table.h"
#include "cli/base/alloc.h"
#include "cli/base/buffer.h"
#include "cli/commands/envelope.h"

/* Returns the text of the value of each member of a valid object, without white space. */
static json_t *values_split(const struct record *record)
{
    json_t *values = alloc_check(json_array());
    struct buffer text = json_without_space(record->text, record->size);
    struct json_quotes quotes = {0};
    size_t depth = 0;
    size_t start = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.bytes[i];
        if (json_quotes_step(&quotes, byte))
            continue;
        if (depth == 1 && (byte == ',' || byte == '}'))
            json_array_append_new(values, json_stringn_nocheck(text.bytes + start, i - start));
        if (depth == 1 && byte == ':')
            start = i + 1;
        depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
    buffer_free(&text);
    return values;
}

/* A field that cannot change the result, such as `metadata`, is a column too. The reply has its own
 * `model`. */
static bool is_column(const char *name, bool is_in_envelope)
{
    return !request_nearest_field(name) && strcmp(name, "model") != 0 &&
           !(is_in_envelope && is_envelope_field(name));
}

json_t *columns_take(json_t *line, const struct record *record)
{
    json_t *columns = alloc_check(json_object());
    json_t *values = NULL;
    bool is_in_envelope = is_envelope(line);
    size_t index = 0;
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(line, next, name, value)
    {
        if (is_column(name, is_in_envelope)) {
            values = values ? values : values_split(record);
            json_object_set(columns, name, json_array_get(values, index));
            json_object_del(line, name);
        }
        index++;
    }
    json_decref(values);
    return columns;
}

/* The names of a reply and those of an error both count, so that a column has one name throughout a
 * file. */
static bool is_taken(const char *name, const json_t *reply)
{
    static const char *const names[] = {"choices", "created",    "error",
                                        "object",  "resume_key", "usage"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return json_object_get(reply, name);
}

/* A name that is taken gets a prefix. */
static char *name_choose(const char *name, const json_t *columns, const json_t *reply)
{
    char *chosen = alloc_format("%s", name);
    for (bool clashes = is_taken(name, reply); clashes;
         clashes = json_object_get(columns, chosen)) {
        SCOPED char *shorter = chosen;
        chosen = alloc_format("input_%s", shorter);
    }
    return chosen;
}

char *columns_join(json_t *columns, json_t *reply)
{
    if (json_object_get(columns, "id"))
        json_object_del(reply, "id");
    struct buffer line = {0};
    buffer_format(&line, "{");
    const char *name;
    json_t *value;
    json_object_foreach(columns, name, value)
    {
        SCOPED char *chosen = name_choose(name, columns, reply);
        SCOPED char *quoted = json_to_text(alloc_check(json_string(chosen)), JSON_ENCODE_ANY);
        buffer_format(&line, "%s: %s, ", quoted, json_string_value(value));
    }
    SCOPED char *rest = json_to_text(reply, 0);
    buffer_format(&line, "%s", rest + 1);
    return line.bytes;
}
