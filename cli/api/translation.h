/* Translates the fields of another API's body into those of a chat request, by that API's table. */
#pragma once

#include "cli/api/api.h"

enum {
    TYPE_STRING = 1 << JSON_STRING,
    TYPE_LIST = 1 << JSON_ARRAY,
    TYPE_OBJECT = 1 << JSON_OBJECT,
    TYPE_BOOLEAN = 1 << JSON_TRUE | 1 << JSON_FALSE,
};

#define TYPED(bits, words) .types = (bits), .types_text = (words)

/* Checks a value that is not null, and may set fields of the chat. */
typedef bool field_translator(json_t *chat, const char *name, json_t *value,
                              struct failure *failure);

/* For a field that a chat has under the same name. The chat's parser checks the value. */
field_translator field_copy;

struct translated_field {
    const char *name;            /* NULL at the end of a table */
    field_translator *translate; /* NULL if the field is read elsewhere, or skipped */
    unsigned types;              /* a bit for each json_type that it may have, or 0 for any */
    const char *types_text;
    const char *refusal; /* for any value but false, 0 or an empty list */
};

/* Also copies the extensions that every API shares, skips what a chat skips, and refuses any other
 * field. `names` serves to suggest the API's own name for a chat's field. */
bool fields_translate(json_t *chat, json_t *body, const struct translated_field *fields,
                      const struct field_name *names, struct failure *failure);

/* The result of translating a body. */
struct chat_body {
    json_t *fields;
    struct buffer message_origins; /* as in struct origins */
};

struct chat_body chat_body_new(void);
/* As api_request_parse, with errors in the API's own terms. Takes message_origins. */
bool chat_body_parse(struct chat_body *chat, const struct api *api, const troupe_info *info,
                     struct api_request *parsed, struct failure *failure);
void chat_body_free(struct chat_body *chat);

/* An element of a chat's tools. `description`, `parameters` and `strict` may be NULL. */
json_t *chat_tool_new(const char *name, json_t *description, json_t *parameters, json_t *strict);
/* A chat's tool_choice that names a tool. */
json_t *chat_tool_choice_new(const char *name);
/* An element of a message's tool_calls. Releases `name` and `arguments`. */
json_t *chat_call_new(json_t *id, json_t *name, json_t *arguments);

/* Refuses a tool whose allowed_callers leaves out the model itself. */
bool tool_callers_check(const json_t *tool, struct failure *failure);

/* Whether `parse` may take this much memory beyond the body's. If not, sets wanted_bytes. */
bool translation_is_charged(struct parse_context *context, size_t bytes);
