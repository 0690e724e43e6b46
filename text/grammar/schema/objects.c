/* The objects that a term allows, as a form for object.h. */
#include <string.h>

#include "text/grammar/schema/terms/members.h"
#include "text/grammar/schema/unlisted.h"

enum {
    MAX_UNLISTED_NEEDED = 16,
};

/* The values of an `enum` under `propertyNames` become listed members. */
static bool literal_names_add(struct compiler *c, uint32_t name_schemas, struct member_names *names)
{
    struct terms terms = terms_of(c->reading, name_schemas);
    struct buffer values = builder_buffer(c->builder);
    bool is_listed = true;
    for (size_t i = 0; is_listed && i < terms.count; i++)
        is_listed = compiler_literals_list(c, terms.list[i], &values);
    for (size_t i = 0; i < BUFFER_COUNT(&values, json_t *); i++) {
        const json_t *value = ((const json_t **)values.bytes)[i];
        if (json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value))
            member_names_add(c->reader, names, json_string_value(value));
    }
    buffer_free(&values);
    return is_listed;
}

static bool value_rule(struct compiler *c, struct term term, const char *name, uint32_t *rule)
{
    enum verdict verdict =
        conjunction_allows_text(c->reading, member_name_schemas(c->reader, term), name);
    const struct constraint *names =
        verdict == VERDICT_UNKNOWN
            ? list_find(c->reader, term.constraints, CONSTRAINT_NAMES, KIND_OBJECT)
            : NULL;
    if (names && !compiler_waive(c, names, "a part of this schema is not supported"))
        return false;
    *rule =
        verdict == VERDICT_NO
            ? builder_node(c->builder)
            : compiler_rule(c, member_schemas(c->reader, term, (struct member_key){.name = name}));
    return true;
}

/* A model that does not see the schema needs its order: an answer after the reasoning, say. The
 * required members of one `properties` keep that order, unless the model has one of its own. */
static bool members_list(struct compiler *c, struct term term, const struct member_names *names,
                         struct object_form *form)
{
    bool keeps_order = c->is_exact && !c->rules->dialect.quote;
    uint32_t previous = 0;
    for (uint32_t i = 0; i < member_names_count(names) && reader_step(c->reader); i++) {
        const struct member_name *name = member_name_at(names, i);
        struct member member = {name->name, .is_required = name->is_required};
        if (!value_rule(c, term, name->name, &member.rule))
            return false;
        if (keeps_order && name->is_required_by_lister) {
            bool follows = previous && member_name_at(names, previous - 1)->lister == name->lister;
            member.previous = follows ? previous : 0;
            previous = i + 1;
        }
        builder_append(c->builder, &form->members, &member, sizeof member);
    }
    return true;
}

static uint32_t name_index(struct compiler *c, struct member_names *names, const char *name)
{
    const struct member_name *found = member_names_add(c->reader, names, name);
    return found ? (uint32_t)(found - member_name_at(names, 0)) : 0;
}

/* Reads the constraints that make one member depend on others. */
static bool relations_read(struct compiler *c, struct term term, struct member_names *names,
                           struct object_form *form)
{
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind != CONSTRAINT_COMPANIONS && each->kind != CONSTRAINT_UNLISTED)
            continue;
        if (form->counts.max != COUNT_UNLIMITED) {
            if (!compiler_waive(c, each, "this is not supported beside \"maxProperties\""))
                return false;
            continue;
        }
        form->needs_other |= each->kind == CONSTRAINT_UNLISTED;
        const json_t *list = each->kind == CONSTRAINT_COMPANIONS ? dependency_of(each) : NULL;
        for (size_t i = 0; i < json_array_size(list) && reader_step(c->reader); i++) {
            struct companion pair = {.member = name_index(c, names, each->text)};
            pair.needed = name_index(c, names, json_string_value(json_array_get(list, i)));
            builder_append(c->builder, &form->companions, &pair, sizeof pair);
        }
    }
    return true;
}

/* Whether the schemas list properties, and say nothing of any others. A model that could write
 * others at once might never come to the required ones. */
static bool is_silent_on_others(struct compiler *c, struct term term)
{
    bool has_listed = false;
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind == CONSTRAINT_UNEVALUATED ||
            (each->kind == CONSTRAINT_PROPERTIES &&
             keyword_value(each->schema, KEYWORD_ADDITIONAL_PROPERTIES)))
            return false;
        has_listed |= each->kind == CONSTRAINT_PROPERTIES &&
                      json_object_size(keyword_value(each->schema, KEYWORD_PROPERTIES));
    }
    return has_listed;
}

static bool form_add(struct compiler *c, uint32_t from, struct term term,
                     struct unlisted_form unlisted, struct object_form *form)
{
    buffer_truncate(&form->others, 0);
    if (!unlisted_list(c, term, unlisted, form))
        return false;
    object_add(c->rules, from, form);
    return true;
}

/* Two unlisted members might have one name. If a minimum needs two, their names must differ in
 * their first characters, or else in their last. */
static bool forms_add(struct compiler *c, uint32_t from, struct term term, struct object_form *form)
{
    const struct member *members = (const struct member *)form->members.bytes;
    size_t count = BUFFER_COUNT(&form->members, struct member);
    uint32_t needed = form->counts.min;
    for (size_t i = 0; i < count; i++)
        needed -= needed > 0 && members[i].is_required;
    bool is_silent = c->is_exact && is_silent_on_others(c, term);
    struct unlisted_form unlisted = {{.follows_required = is_silent},
                                     .needs_pattern =
                                         is_silent && !c->is_standard && form->counts.min <= count};
    if (!c->is_exact || needed < 2 || !member_may_be_unlisted(c->reader, term))
        return form_add(c, from, term, unlisted, form);
    const struct constraint *minimum =
        list_find(c->reader, term.constraints, CONSTRAINT_AT_LEAST, KIND_OBJECT);
    if (minimum && needed > MAX_UNLISTED_NEEDED && !unlisted.needs_pattern)
        return compiler_waive(c, minimum,
                              "if unlisted properties are allowed, at most 16 properties may be "
                              "needed beyond the required ones");
    unlisted.model.role = OTHERS_AFTER_MINIMUM;
    for (unlisted.split = SPLIT_BY_FIRST; unlisted.split <= SPLIT_BY_LAST; unlisted.split++) {
        if (!form_add(c, from, term, unlisted, form))
            return false;
        if (form->others.size == 0)
            break;
    }
    return true;
}

bool objects_add(struct compiler *c, uint32_t from, struct term term)
{
    struct member_names names = member_names_list(c->reader, term);
    struct object_form form = object_form_empty(c->builder);
    form.counts = term_counts(c->reader, term, KIND_OBJECT);
    bool is_added = literal_names_add(c, member_name_schemas(c->reader, term), &names) &&
                    members_list(c, term, &names, &form) &&
                    relations_read(c, term, &names, &form) && forms_add(c, from, term, &form);
    object_form_free(&form);
    member_names_free(&names);
    return is_added;
}
