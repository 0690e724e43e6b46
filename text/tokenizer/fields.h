/* Reads the fields of tokenizer.json's objects. A field of the wrong type is an error that names
 * it, and null is the same as absent. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"
#include "text/tokenizer/piece.h"

enum {
    TOKEN_ID_END = 1 << 22,
};

/* NULL if absent. */
const json_t *field_get(const json_t *object, const char *key);
/* Leaves `value` alone if absent. */
bool field_flag(const json_t *object, const char *key, bool *value, struct error *error);
/* These two fail if the field is absent. The string belongs to the JSON. */
bool field_string(const json_t *object, const char *key, struct piece *value, struct error *error);
bool field_array(const json_t *object, const char *key, const json_t **array, struct error *error);
/* Also false if the field is absent or is not a string. */
bool field_equals(const json_t *object, const char *key, const char *text);
/* -1 unless a whole number in [0, TOKEN_ID_END). */
int32_t field_id(const json_t *value);

/* Fails, saying that the string under `key` is not supported, and that `supported` is. */
bool field_refuse(const json_t *object, const char *key, const char *supported,
                  struct error *error);

/* Calls `visit` on a component, such as a normalizer. For a Sequence, it visits each member of the
 * list under `members_key`. Accepts NULL. */
typedef bool component_visit_fn(void *context, const json_t *component, struct error *error);
bool components_visit(const json_t *component, const char *members_key, component_visit_fn *visit,
                      void *context, struct error *error);
