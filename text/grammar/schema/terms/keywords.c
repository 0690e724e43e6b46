/* The table of keywords. */
#include "text/grammar/schema/terms/keywords.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/schema/terms/formats.h"

enum {
    KIND_SCHEMA = KIND_OBJECT | KIND_BOOLEAN,
    MAX_TYPES = 16,
    MAX_DRAFT_URI_BYTES = 256,
};

static const struct {
    const char *name;
    unsigned subject_kinds;
    unsigned value_kinds;
    unsigned element_kinds; /* if it holds a list or a map, and not a schema */
} keywords[] = {
    [KEYWORD_TYPE] = {"type", KIND_ANY, KIND_STRING | KIND_ARRAY, KIND_STRING},
    [KEYWORD_CONST] = {"const", KIND_ANY, KIND_ANY, 0},
    [KEYWORD_ENUM] = {"enum", KIND_ANY, KIND_ARRAY, 0},
    [KEYWORD_MINIMUM] = {"minimum", KIND_NUMBER, KIND_NUMBER, 0},
    [KEYWORD_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", KIND_NUMBER, KIND_NUMBER, 0},
    [KEYWORD_MAXIMUM] = {"maximum", KIND_NUMBER, KIND_NUMBER, 0},
    [KEYWORD_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", KIND_NUMBER, KIND_NUMBER, 0},
    [KEYWORD_MULTIPLE_OF] = {"multipleOf", KIND_NUMBER, KIND_NUMBER, 0},
    [KEYWORD_MIN_LENGTH] = {"minLength", KIND_STRING, KIND_INTEGER, 0},
    [KEYWORD_MAX_LENGTH] = {"maxLength", KIND_STRING, KIND_INTEGER, 0},
    [KEYWORD_PATTERN] = {"pattern", KIND_STRING, KIND_STRING, 0},
    [KEYWORD_FORMAT] = {"format", KIND_STRING, KIND_STRING, 0},
    [KEYWORD_MIN_ITEMS] = {"minItems", KIND_ARRAY, KIND_INTEGER, 0},
    [KEYWORD_MAX_ITEMS] = {"maxItems", KIND_ARRAY, KIND_INTEGER, 0},
    [KEYWORD_PREFIX_ITEMS] = {"prefixItems", KIND_ARRAY, KIND_ARRAY, KIND_SCHEMA},
    [KEYWORD_ITEMS] = {"items", KIND_ARRAY, KIND_SCHEMA | KIND_ARRAY, KIND_SCHEMA},
    [KEYWORD_CONTAINS] = {"contains", KIND_ARRAY, KIND_SCHEMA, 0},
    [KEYWORD_UNIQUE_ITEMS] = {"uniqueItems", KIND_ARRAY, KIND_BOOLEAN, 0},
    [KEYWORD_MIN_PROPERTIES] = {"minProperties", KIND_OBJECT, KIND_INTEGER, 0},
    [KEYWORD_MAX_PROPERTIES] = {"maxProperties", KIND_OBJECT, KIND_INTEGER, 0},
    [KEYWORD_REQUIRED] = {"required", KIND_OBJECT, KIND_ARRAY, KIND_STRING},
    [KEYWORD_PROPERTIES] = {"properties", KIND_OBJECT, KIND_OBJECT, KIND_ANY & ~KIND_NULL},
    [KEYWORD_PATTERN_PROPERTIES] = {"patternProperties", KIND_OBJECT, KIND_OBJECT, KIND_SCHEMA},
    [KEYWORD_ADDITIONAL_PROPERTIES] = {"additionalProperties", KIND_OBJECT, KIND_SCHEMA, 0},
    [KEYWORD_PROPERTY_NAMES] = {"propertyNames", KIND_OBJECT, KIND_SCHEMA, 0},
    [KEYWORD_DEPENDENCIES] = {"dependencies", KIND_OBJECT, KIND_OBJECT, KIND_SCHEMA | KIND_ARRAY},
    [KEYWORD_DEPENDENT_REQUIRED] = {"dependentRequired", KIND_OBJECT, KIND_OBJECT, KIND_ARRAY},
    [KEYWORD_DEPENDENT_SCHEMAS] = {"dependentSchemas", KIND_OBJECT, KIND_OBJECT, KIND_SCHEMA},
    [KEYWORD_NOT] = {"not", KIND_ANY, KIND_SCHEMA, 0},
    [KEYWORD_IF] = {"if", KIND_ANY, KIND_SCHEMA, 0},
    [KEYWORD_UNEVALUATED_ITEMS] = {"unevaluatedItems", KIND_ARRAY, KIND_ANY, 0},
    [KEYWORD_DYNAMIC_REF] = {"$dynamicRef", KIND_ANY, KIND_ANY, 0},
    [KEYWORD_RECURSIVE_REF] = {"$recursiveRef", KIND_ANY, KIND_ANY, 0},
    [KEYWORD_DIVISIBLE_BY] = {"divisibleBy", KIND_NUMBER, KIND_ANY, 0},
    [KEYWORD_DISALLOW] = {"disallow", KIND_ANY, KIND_ANY, 0},
    [KEYWORD_EXTENDS] = {"extends", KIND_ANY, KIND_ANY, 0},
    [KEYWORD_REF] = {"$ref", KIND_ANY, KIND_STRING, 0},
    [KEYWORD_ALL_OF] = {"allOf", KIND_ANY, KIND_ARRAY, KIND_SCHEMA},
    [KEYWORD_ANY_OF] = {"anyOf", KIND_ANY, KIND_ARRAY, KIND_SCHEMA},
    [KEYWORD_ONE_OF] = {"oneOf", KIND_ANY, KIND_ARRAY, KIND_SCHEMA},
    [KEYWORD_UNEVALUATED_PROPERTIES] = {"unevaluatedProperties", KIND_OBJECT, KIND_SCHEMA, 0},
    [KEYWORD_NONE] = {"", KIND_ANY, 0, 0},
};

const char *keyword_name(enum keyword keyword)
{
    return keywords[keyword].name;
}

unsigned keyword_subjects(enum keyword keyword)
{
    return keywords[keyword].subject_kinds;
}

enum draft draft_of(const json_t *root)
{
    const json_t *value = json_object_get(root, "$schema");
    const char *uri = json_string_value(value);
    if (!uri || json_string_length(value) > MAX_DRAFT_URI_BYTES || !strstr(uri, "/draft-0"))
        return DRAFT_LATEST;
    return strstr(uri, "/draft-03") ? DRAFT_3 : DRAFT_4_TO_7;
}

unsigned type_kinds(const json_t *type)
{
    static const struct {
        const char *name;
        unsigned kinds;
    } types[] = {
        {"null", KIND_NULL},     {"boolean", KIND_BOOLEAN}, {"integer", KIND_INTEGER},
        {"number", KIND_NUMBER}, {"string", KIND_STRING},   {"array", KIND_ARRAY},
        {"object", KIND_OBJECT}, {"any", KIND_ANY},
    };
    unsigned kinds = 0;
    for (size_t i = 0; i < (json_is_array(type) ? json_array_size(type) : 1); i++) {
        const char *name = json_string_value(json_is_array(type) ? json_array_get(type, i) : type);
        size_t at = 0;
        while (at < COUNT_OF(types) && !(name && strcmp(name, types[at].name) == 0))
            at++;
        if (at == COUNT_OF(types))
            return 0;
        kinds |= types[at].kinds;
    }
    return kinds;
}

struct item_schemas item_schemas_of(const json_t *schema, enum draft draft)
{
    const json_t *items = keyword_value(schema, KEYWORD_ITEMS);
    const json_t *leading = keyword_value(schema, KEYWORD_PREFIX_ITEMS);
    const json_t *rest = json_is_array(items) ? json_object_get(schema, "additionalItems") : items;
    leading = json_is_array(items) ? items : draft == DRAFT_LATEST ? leading : NULL;
    return (struct item_schemas){leading, json_is_null(rest) ? NULL : rest};
}

static bool is_text_without_nul(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool list_is_valid(const json_t *list, unsigned kinds)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *each = json_array_get(list, i);
        if (kinds == KIND_STRING ? !is_text_without_nul(each) : !(kind_of(each) & kinds))
            return false;
    }
    return true;
}

static bool value_is_valid(enum keyword keyword, json_t *value)
{
    unsigned element_kinds = keywords[keyword].element_kinds;
    if (!(kind_of(value) & keywords[keyword].value_kinds))
        return false;
    if (keyword == KEYWORD_TYPE)
        return json_array_size(value) <= MAX_TYPES && type_kinds(value);
    if (keyword == KEYWORD_MULTIPLE_OF)
        return json_number_value(value) > 0;
    if (keyword == KEYWORD_PATTERN || keyword == KEYWORD_REF)
        return is_text_without_nul(value);
    if (!element_kinds || (keyword == KEYWORD_ITEMS && !json_is_array(value)))
        return true;
    bool holds_names = keyword == KEYWORD_DEPENDENCIES || keyword == KEYWORD_DEPENDENT_REQUIRED;
    const char *name;
    json_t *each;
    json_object_foreach(value, name, each)
    {
        if (!(kind_of(each) & element_kinds) || (holds_names && !list_is_valid(each, KIND_STRING)))
            return false;
    }
    return list_is_valid(value, element_kinds);
}

static bool has_effect(const json_t *schema, enum keyword keyword, const json_t *value,
                       enum draft draft)
{
    /* Generators write null for a keyword that is not set. */
    if (json_is_null(value))
        return keyword == KEYWORD_CONST;
    switch (keyword) {
    case KEYWORD_EXCLUSIVE_MINIMUM:
    case KEYWORD_EXCLUSIVE_MAXIMUM:
    case KEYWORD_REQUIRED:
        return !json_is_boolean(value); /* an older draft's flag, which is read where it applies */
    case KEYWORD_FORMAT:
        return json_is_string(value) && format_find(json_string_value(value));
    case KEYWORD_UNIQUE_ITEMS:
        return !json_is_false(value);
    case KEYWORD_UNEVALUATED_ITEMS:
        return !json_is_true(value);
    case KEYWORD_PREFIX_ITEMS:
        return draft == DRAFT_LATEST;
    case KEYWORD_IF:
        return json_object_get(schema, "then") || json_object_get(schema, "else");
    case KEYWORD_DIVISIBLE_BY:
    case KEYWORD_DISALLOW:
    case KEYWORD_EXTENDS:
        return draft == DRAFT_3;
    default:
        return true;
    }
}

struct keyword_sets keywords_find(const json_t *schema, enum draft draft)
{
    struct keyword_sets sets = {0};
    bool is_reference = draft != DRAFT_LATEST && keyword_value(schema, KEYWORD_REF);
    for (enum keyword keyword = 0; keyword < KEYWORD_COUNT; keyword++) {
        json_t *value = keyword_value(schema, keyword);
        if (!value || (is_reference && keyword != KEYWORD_REF) ||
            !has_effect(schema, keyword, value, draft))
            continue;
        *(value_is_valid(keyword, value) ? &sets.valid : &sets.malformed) |= KEYWORD_BIT(keyword);
    }
    return sets;
}
