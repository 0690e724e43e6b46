/* Translates the fields of another API's body into those of a chat request, by that API's table. */
#pragma once

#include "cli/api/api.h"

/* Checks a value that is not null, and may set fields of the chat. */
typedef bool field_translator(json_t *chat, const char *name, json_t *value,
                              struct failure *failure);

/* For a field that a chat has under the same name. The chat's parser checks the value. */
field_translator field_copy;

struct translated_field {
    const char *name;            /* NULL at the end of a table */
    field_translator *translate; /* NULL if the field is read elsewhere, or ignored */
    unsigned types;              /* a bit for each json_type that it may have, or 0 for any */
    const char *types_text;
    const char *refusal; /* for any value but false, 0 or an empty list */
};

/* Also copies the extensions that every API shares, and refuses any other field. `names` serves to
 * suggest the API's own name for a chat's field, and may be NULL. */
bool fields_translate(json_t *chat, json_t *body, const struct translated_field *fields,
                      const struct field_name *names, struct failure *failure);

/* Whether `parse` may take this much memory beyond the body's. If not, sets wanted_bytes. */
bool translation_is_charged(struct parse_context *context, size_t bytes);
