/* The table of keywords. */
#include "text/grammar/schema/keywords.h"

#include <math.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    KIND_SCHEMA = KIND_OBJECT | KIND_BOOLEAN,
};

enum keyword_role {
    ROLE_NOTE, /* an annotation, which does not affect validity */
    ROLE_TYPE,
    ROLE_CONSTRAINT, /* constrains values of some kinds */
    ROLE_LITERAL,    /* cannot be combined with a constraint */
    ROLE_ALIAS,      /* can be combined only with annotations */
};

static const struct keyword {
    const char *name;
    enum keyword_role role;
    unsigned value_kinds;
    unsigned subject_kinds;
} keywords[] = {
    {"type", ROLE_TYPE, KIND_STRING | KIND_ARRAY, 0},
    {"enum", ROLE_LITERAL, KIND_ARRAY, 0},
    {"const", ROLE_LITERAL, KIND_ANY, 0},
    {"$ref", ROLE_ALIAS, KIND_STRING, 0},
    {"anyOf", ROLE_ALIAS, KIND_ARRAY, 0},
    {"allOf", ROLE_ALIAS, KIND_ARRAY, 0},

    {"properties", ROLE_CONSTRAINT, KIND_OBJECT, KIND_OBJECT},
    {"required", ROLE_CONSTRAINT, KIND_ARRAY, KIND_OBJECT},
    {"additionalProperties", ROLE_CONSTRAINT, KIND_SCHEMA, KIND_OBJECT},
    {"items", ROLE_CONSTRAINT, KIND_SCHEMA, KIND_ARRAY},
    {"prefixItems", ROLE_CONSTRAINT, KIND_ARRAY, KIND_ARRAY},
    {"minItems", ROLE_CONSTRAINT, KIND_INTEGER, KIND_ARRAY},
    {"maxItems", ROLE_CONSTRAINT, KIND_INTEGER, KIND_ARRAY},
    {"pattern", ROLE_CONSTRAINT, KIND_STRING, KIND_STRING},
    {"format", ROLE_CONSTRAINT, KIND_STRING, KIND_STRING},
    {"minLength", ROLE_CONSTRAINT, KIND_INTEGER, KIND_STRING},
    {"maxLength", ROLE_CONSTRAINT, KIND_INTEGER, KIND_STRING},
    {"minimum", ROLE_CONSTRAINT, KIND_NUMBER, KIND_NUMBER},
    {"maximum", ROLE_CONSTRAINT, KIND_NUMBER, KIND_NUMBER},
    {"exclusiveMinimum", ROLE_CONSTRAINT, KIND_NUMBER, KIND_NUMBER},
    {"exclusiveMaximum", ROLE_CONSTRAINT, KIND_NUMBER, KIND_NUMBER},
    {"multipleOf", ROLE_CONSTRAINT, KIND_NUMBER, KIND_NUMBER},

    {"$defs", ROLE_NOTE, KIND_OBJECT, 0},
    {"definitions", ROLE_NOTE, KIND_OBJECT, 0},
    {"$schema", ROLE_NOTE, KIND_ANY, 0},
    {"$id", ROLE_NOTE, KIND_ANY, 0},
    {"$comment", ROLE_NOTE, KIND_ANY, 0},
    {"title", ROLE_NOTE, KIND_ANY, 0},
    {"description", ROLE_NOTE, KIND_ANY, 0},
    {"default", ROLE_NOTE, KIND_ANY, 0},
    {"examples", ROLE_NOTE, KIND_ANY, 0},
    {"deprecated", ROLE_NOTE, KIND_ANY, 0},
    {"readOnly", ROLE_NOTE, KIND_ANY, 0},
    {"writeOnly", ROLE_NOTE, KIND_ANY, 0},
    {"discriminator", ROLE_NOTE, KIND_ANY, 0},
};

bool kinds_include(unsigned kinds, const json_t *value)
{
    return kinds & kind_of(value);
}

static bool types_read(const json_t *type, unsigned *kinds, struct error *error)
{
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    *kinds = 0;
    for (size_t i = 0; i < (json_is_array(type) ? json_array_size(type) : 1); i++) {
        const char *name = json_string_value(json_is_array(type) ? json_array_get(type, i) : type);
        size_t bit = 0;
        while (bit < COUNT_OF(names) && !(name && strcmp(name, names[bit]) == 0))
            bit++;
        if (bit == COUNT_OF(names))
            return error_set(error, TROUPE_INVALID, "\"%.40s\" is not a type", name ? name : "");
        *kinds |= 1U << bit == KIND_FRACTION ? KIND_NUMBER : 1U << bit;
    }
    return true;
}

/* Keywords that start with "x-" are extensions, and count as annotations. */
static const struct keyword *keyword_find(const char *name)
{
    static const struct keyword extension = {"x-", ROLE_NOTE, KIND_ANY, 0};
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (strcmp(name, keywords[i].name) == 0)
            return &keywords[i];
    }
    return strncmp(name, "x-", 2) == 0 ? &extension : NULL;
}

static bool keywords_clash(const struct keyword *a, const struct keyword *b)
{
    enum keyword_role lesser = MIN(a->role, b->role);
    enum keyword_role greater = MAX(a->role, b->role);
    return (greater == ROLE_ALIAS && lesser > ROLE_NOTE) ||
           (greater == ROLE_LITERAL && lesser == ROLE_CONSTRAINT);
}

bool keywords_check(const json_t *schema, unsigned *kinds, struct error *error)
{
    if (!kinds_include(KIND_SCHEMA, schema))
        return error_set(error, TROUPE_INVALID, "a schema must be an object, true or false");
    const struct keyword *strongest = NULL;
    unsigned subjects = 0;
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)schema, name, value)
    {
        const struct keyword *keyword = keyword_find(name);
        if (!keyword)
            return error_set(error, TROUPE_UNSUPPORTED, "the keyword \"%.60s\" is not supported",
                             name);
        if (!kinds_include(keyword->value_kinds, value))
            return error_set(error, TROUPE_INVALID, "\"%s\" has a value of the wrong type", name);
        if (strongest && keywords_clash(keyword, strongest))
            return error_set(error, TROUPE_UNSUPPORTED, "\"%s\" beside \"%s\" is not supported",
                             name, strongest->name);
        strongest = strongest && strongest->role > keyword->role ? strongest : keyword;
        subjects |= keyword->subject_kinds;
    }
    *kinds = json_is_false(schema) ? 0 : subjects ? subjects : KIND_ANY;
    const json_t *type = json_object_get(schema, "type");
    return !type || types_read(type, kinds, error);
}
