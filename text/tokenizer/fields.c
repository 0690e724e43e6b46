/* Typed access to tokenizer.json. */
#include "text/tokenizer/fields.h"

enum {
    SEQUENCE_MAX_DEPTH = 8,
};

const json_t *field_get(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool field_flag(const json_t *object, const char *key, bool *value, struct error *error)
{
    const json_t *flag = field_get(object, key);
    if (flag && !json_is_boolean(flag))
        return error_set(error, TROUPE_CORRUPT, "\"%s\" must be true or false", key);
    if (flag)
        *value = json_is_true(flag);
    return true;
}

bool field_string(const json_t *object, const char *key, struct piece *value, struct error *error)
{
    const json_t *string = field_get(object, key);
    if (!json_is_string(string))
        return error_set(error, TROUPE_CORRUPT, "\"%s\" must be a string", key);
    *value = (struct piece){.bytes = json_string_value(string), .size = json_string_length(string)};
    return true;
}

bool field_array(const json_t *object, const char *key, const json_t **array, struct error *error)
{
    *array = field_get(object, key);
    return json_is_array(*array) || error_set(error, TROUPE_CORRUPT, "\"%s\" must be a list", key);
}

bool field_equals(const json_t *object, const char *key, const char *text)
{
    const json_t *string = field_get(object, key);
    return json_is_string(string) && json_string_length(string) == strlen(text) &&
           strcmp(json_string_value(string), text) == 0;
}

int32_t field_id(const json_t *value)
{
    double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number < TOKEN_ID_END && number == (int32_t)number ? (int32_t)number : -1;
}

bool field_refuse(const json_t *object, const char *key, const char *supported, struct error *error)
{
    struct piece value;
    return field_string(object, key, &value, error) &&
           error_set(error, TROUPE_UNSUPPORTED, "%s \"%.60s\" is not supported; Troupe reads %s",
                     key, value.bytes, supported);
}

struct walk {
    const char *members_key;
    component_visit_fn *visit;
    void *context;
};

static bool components_walk(const struct walk *walk, const json_t *component, int depth,
                            struct error *error)
{
    if (!field_equals(component, "type", "Sequence"))
        return walk->visit(walk->context, component, error);
    if (depth == SEQUENCE_MAX_DEPTH)
        return error_set(error, TROUPE_UNSUPPORTED, "sequences nest more than %d deep", depth);
    const json_t *members;
    if (!field_array(component, walk->members_key, &members, error))
        return false;
    for (size_t i = 0; i < json_array_size(members); i++) {
        if (!components_walk(walk, json_array_get(members, i), depth + 1, error))
            return false;
    }
    return true;
}

bool components_visit(const json_t *component, const char *members_key, component_visit_fn *visit,
                      void *context, struct error *error)
{
    return !component ||
           components_walk(&(struct walk){members_key, visit, context}, component, 0, error);
}
