/* Each `additionalProperties` sees only the `properties` and patterns of its own schema. */
#include "text/grammar/schema/terms/members.h"

#include <string.h>

/* ---- Names ---- */

struct member_name *member_names_add(struct schema_reader *reader, struct member_names *names,
                                     const char *name)
{
    uint32_t number;
    if (!builder_intern(reader->builder, &names->numbers, name, strlen(name), &number))
        return NULL;
    if (number == member_names_count(names))
        builder_append(reader->builder, &names->list, &(struct member_name){.name = name},
                       sizeof(struct member_name));
    return builder_has_failed(reader->builder) ? NULL : member_name_at(names, number);
}

const json_t *dependency_of(const struct constraint *constraint)
{
    return json_object_get(keyword_value(constraint->schema, constraint->keyword),
                           constraint->text);
}

static void listed_add(struct schema_reader *reader, struct member_names *names,
                       const json_t *schema)
{
    const char *name;
    json_t *value;
    json_object_foreach(keyword_value(schema, KEYWORD_PROPERTIES), name, value)
    {
        struct member_name *added = member_names_add(reader, names, name);
        if (!added)
            return;
        added->lister = added->lister ? added->lister : schema;
    }
}

static void mentioned_add(struct schema_reader *reader, struct member_names *names,
                          const struct constraint *c)
{
    bool is_required = c->kind == CONSTRAINT_REQUIRED;
    bool has_companions = c->kind == CONSTRAINT_COMPANIONS;
    struct member_name *added = NULL;
    if (has_companions || c->kind == CONSTRAINT_PRESENT || c->kind == CONSTRAINT_MEMBER)
        added = member_names_add(reader, names, c->text);
    if (added)
        added->is_required |= c->kind == CONSTRAINT_PRESENT;
    const json_t *list = is_required      ? keyword_value(c->schema, KEYWORD_REQUIRED)
                         : has_companions ? dependency_of(c)
                                          : NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        added = member_names_add(reader, names, json_string_value(json_array_get(list, i)));
        if (!added)
            return;
        added->is_required |= is_required;
        added->is_required_by_lister |= is_required && added->lister == c->schema;
    }
}

struct member_names member_names_list(struct schema_reader *reader, struct term term)
{
    struct grammar_builder *builder = reader->builder;
    struct member_names names = {interner_empty(builder->edges.allocator), builder_buffer(builder)};
    struct buffer listers = builder_buffer(builder);
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_PROPERTIES)
            builder_append(builder, &listers, &c->schema, sizeof c->schema);
    }
    for (size_t i = BUFFER_COUNT(&listers, json_t *); i > 0; i--)
        listed_add(reader, &names, ((const json_t **)listers.bytes)[i - 1]);
    buffer_free(&listers);
    FOR_EACH_CONSTRAINT (c, reader, term.constraints)
        mentioned_add(reader, &names, c);
    return names;
}

void member_names_free(struct member_names *names)
{
    interner_free(&names->numbers);
    buffer_free(&names->list);
}

/* ---- Values ---- */

static bool key_matches(struct schema_reader *reader, struct member_key key, const char *pattern)
{
    if (key.name) {
        struct nfa *nfa = reader_pattern(reader, pattern);
        return nfa && nfa_matches(nfa, key.name, strlen(key.name));
    }
    for (size_t i = 0; i < key.matched_count && reader_step(reader); i++) {
        if (strcmp(key.matched[i], pattern) == 0)
            return true;
    }
    return false;
}

/* Adds the subschemas that one schema has for a key. False if it has none. A pattern with a fault
 * might match, so it spares the key from `additionalProperties`. */
static bool subschemas_add(struct schema_reader *reader, const json_t *schema,
                           struct member_key key, uint32_t *conjunction)
{
    builder_spend(reader->builder, 1); /* several look-ups, which are more than a small step */
    json_t *value =
        key.name ? json_object_get(keyword_value(schema, KEYWORD_PROPERTIES), key.name) : NULL;
    bool is_covered = value;
    *conjunction = conjunction_with(reader, *conjunction, value, false);
    const char *pattern;
    json_object_foreach(keyword_value(schema, KEYWORD_PATTERN_PROPERTIES), pattern, value)
    {
        bool has_fault = reader_pattern_fault(reader, pattern);
        bool is_match = !has_fault && key_matches(reader, key, pattern);
        is_covered |= has_fault || is_match;
        *conjunction = conjunction_with(reader, *conjunction, is_match ? value : NULL, false);
        if (!reader_step(reader))
            break;
    }
    value = is_covered ? NULL : keyword_value(schema, KEYWORD_ADDITIONAL_PROPERTIES);
    value = json_is_null(value) ? NULL : value;
    *conjunction = conjunction_with(reader, *conjunction, value, false);
    return is_covered || value;
}

static bool is_evaluated(struct schema_reader *reader, const struct constraint *unevaluated,
                         struct member_key key)
{
    const struct constraint *end = list_first(reader, unevaluated->number);
    FOR_EACH_CONSTRAINT (c, reader, unevaluated->rest) {
        if (c == end)
            break;
        if (c->kind == CONSTRAINT_UNEVALUATED ||
            (c->kind == CONSTRAINT_PROPERTIES &&
             subschemas_add(reader, c->schema, key, &(uint32_t){LIST_EMPTY})))
            return true;
    }
    return false;
}

uint32_t member_schemas(struct schema_reader *reader, struct term term, struct member_key key)
{
    uint32_t conjunction = LIST_EMPTY;
    builder_spend(reader->builder, key.name ? strlen(key.name) / 32 : 0);
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_PROPERTIES)
            subschemas_add(reader, c->schema, key, &conjunction);
        else if ((c->kind == CONSTRAINT_MEMBER && key.name && strcmp(c->text, key.name) == 0) ||
                 (c->kind == CONSTRAINT_UNLISTED && !key.name) ||
                 (c->kind == CONSTRAINT_UNEVALUATED && !is_evaluated(reader, c, key)))
            conjunction = conjunction_join(reader, conjunction, c->value);
    }
    return conjunction;
}

uint32_t member_name_schemas(struct schema_reader *reader, struct term term)
{
    uint32_t conjunction = LIST_EMPTY;
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_NAMES)
            conjunction = conjunction_join(reader, conjunction, c->value);
    }
    return conjunction;
}

bool member_may_be_unlisted(struct schema_reader *reader, struct term term)
{
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_PROPERTIES &&
            json_is_false(keyword_value(c->schema, KEYWORD_ADDITIONAL_PROPERTIES)) &&
            !json_object_size(keyword_value(c->schema, KEYWORD_PATTERN_PROPERTIES)))
            return false;
    }
    return true;
}
