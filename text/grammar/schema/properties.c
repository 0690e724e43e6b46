/* Lists an object schema's properties, with the kinds that all its terms together allow them. */
#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/schema/terms/members.h"
#include "text/grammar/schema/terms/values.h"

/* A request may have many tools, so the work for each is in proportion to its size. */
enum {
    LEAST_EDGES = 512,
    EDGES_PER_VALUE = 32,
};

/* NOLINTNEXTLINE(misc-no-recursion): JSON's parser limits the depth */
static uint64_t values_count(const json_t *value)
{
    uint64_t count = 1;
    for (size_t i = 0; i < json_array_size(value); i++)
        count += values_count(json_array_get(value, i));
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)value, name, member) count += values_count(member);
    return count;
}

static unsigned key_kinds(struct reading reading, struct terms objects, struct member_key key)
{
    unsigned kinds = 0;
    for (size_t i = 0; i < objects.count && reader_step(reading.reader); i++) {
        if (!(objects.list[i].kinds & KIND_OBJECT))
            continue;
        struct terms terms =
            terms_of(reading, member_schemas(reading.reader, objects.list[i], key));
        for (size_t at = 0; at < terms.count && reader_step(reading.reader); at++)
            kinds |= term_meant_kinds(terms.list[at]);
    }
    return kinds;
}

static bool has_patterns(struct schema_reader *reader, struct terms terms)
{
    for (size_t i = 0; i < terms.count; i++) {
        FOR_EACH_CONSTRAINT (c, reader, terms.list[i].constraints) {
            if (c->kind == CONSTRAINT_PROPERTIES &&
                json_object_size(keyword_value(c->schema, KEYWORD_PATTERN_PROPERTIES)))
                return true;
        }
    }
    return false;
}

static bool is_complete(struct schema_reader *reader, uint32_t root)
{
    struct terms terms = terms_of((struct reading){reader, APPROXIMATE_INSIDE}, root);
    if (terms.count != 1 || !(terms.list->kinds & KIND_OBJECT) || has_patterns(reader, terms))
        return false;
    FOR_EACH_CONSTRAINT (c, reader, terms.list->constraints) {
        bool is_plain = c->kind == CONSTRAINT_PROPERTIES || c->kind == CONSTRAINT_REQUIRED ||
                        c->kind == CONSTRAINT_PRESENT || c->kind == CONSTRAINT_MEMBER ||
                        c->kind == CONSTRAINT_UNEVALUATED;
        if ((c->subjects & KIND_OBJECT) && !is_plain)
            return false;
    }
    return true;
}

/* A name is required if every term requires it. */
static void names_join(struct schema_reader *reader, struct member_names *all, struct term term,
                       bool is_first)
{
    struct member_names names = member_names_list(reader, term);
    for (uint32_t i = 0; i < member_names_count(all); i++) {
        struct member_name *known = member_name_at(all, i);
        const struct member_name *own = member_names_add(reader, &names, known->name);
        known->is_required &= own && own->is_required;
    }
    for (uint32_t i = 0; i < member_names_count(&names); i++) {
        struct member_name *added = member_names_add(reader, all, member_name_at(&names, i)->name);
        if (added && is_first)
            added->is_required = member_name_at(&names, i)->is_required;
    }
    member_names_free(&names);
}

static void properties_read(struct schema_reader *reader, struct arena *arena,
                            struct schema_properties *properties)
{
    struct reading reading = {reader, APPROXIMATE_OUTSIDE};
    uint32_t root = conjunction_with(reader, LIST_EMPTY, reader->root, false);
    struct terms terms = terms_of(reading, root);
    struct member_names names = member_names_list(reader, (struct term){0});
    size_t object_count = 0;
    for (size_t i = 0; i < terms.count && reader_step(reader); i++) {
        if (terms.list[i].kinds & KIND_OBJECT)
            names_join(reader, &names, terms.list[i], object_count++ == 0);
    }
    uint32_t count = member_names_count(&names);
    struct schema_property *list = arena_new(arena, count, sizeof *list);
    reader->builder->edges.failed |= !list;
    for (uint32_t i = 0; list && i < count; i++) {
        const struct member_name *name = member_name_at(&names, i);
        list[i] = (struct schema_property){
            name->name, key_kinds(reading, terms, (struct member_key){.name = name->name}),
            name->is_required};
    }
    member_names_free(&names);
    unsigned other_kinds =
        has_patterns(reader, terms) ? KIND_ANY : key_kinds(reading, terms, (struct member_key){0});
    if (object_count == 0 || builder_has_failed(reader->builder))
        return;
    *properties = (struct schema_properties){list, count, other_kinds, is_complete(reader, root)};
    properties->is_complete &= !builder_has_failed(reader->builder);
}

bool schema_properties_list(const json_t *root, struct arena *arena,
                            struct schema_properties *properties)
{
    uint64_t max_edges = LEAST_EDGES + EDGES_PER_VALUE * values_count(root);
    struct grammar_builder builder =
        builder_empty(arena->allocator, (uint32_t)MIN(max_edges, GRAMMAR_MAX_EDGES));
    struct schema_reader reader = schema_reader_make(&builder, root, KEYWORD_BIT(KEYWORD_PATTERN));
    *properties = (struct schema_properties){.other_kinds = KIND_ANY};
    properties_read(&reader, arena, properties);
    bool has_memory = !builder.edges.failed;
    schema_reader_free(&reader);
    builder_free(&builder);
    return has_memory;
}
