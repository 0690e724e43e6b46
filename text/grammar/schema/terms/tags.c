/* OpenAPI's `discriminator` names the tag. Without one, a long list of branches is searched for a
 * property to which each gives its own value. */
#include "text/grammar/schema/terms/tags.h"

#include "text/grammar/schema/terms/values.h"

enum {
    MAX_UNTAGGED_BRANCHES = 4,
};

/* Follows references. NULL for a schema that allows anything. */
static const json_t *resolved(struct schema_reader *reader, const json_t *schema)
{
    const struct constraint *only =
        list_first(reader, conjunction_with(reader, LIST_EMPTY, schema, false));
    return only ? only->schema : NULL;
}

static json_t *branch_properties(struct schema_reader *reader, const json_t *branches, size_t index)
{
    return keyword_value(resolved(reader, json_array_get(branches, index)), KEYWORD_PROPERTIES);
}

static bool is_tag(struct schema_reader *reader, const json_t *branches, const char *name)
{
    const json_t *previous = NULL;
    for (size_t i = 0; i < json_array_size(branches) && reader_step_over(reader, name); i++) {
        const json_t *property =
            resolved(reader, json_object_get(branch_properties(reader, branches, i), name));
        const json_t *value = keyword_value(property, KEYWORD_CONST);
        value = value ? value : json_array_get(keyword_value(property, KEYWORD_ENUM), 0);
        if (!value || values_are_equal(reader, value, previous))
            return false;
        previous = value;
    }
    return true;
}

const char *tag_find(struct schema_reader *reader, const json_t *schema)
{
    const json_t *branches = keyword_value(schema, KEYWORD_ONE_OF);
    const char *name = json_string_value(
        json_object_get(json_object_get(schema, "discriminator"), "propertyName"));
    if (name || json_array_size(branches) <= MAX_UNTAGGED_BRANCHES)
        return name;
    json_t *properties = branch_properties(reader, branches, 0);
    json_t *value;
    json_object_foreach(properties, name, value)
    {
        if (is_tag(reader, branches, name))
            return name;
    }
    return NULL;
}
