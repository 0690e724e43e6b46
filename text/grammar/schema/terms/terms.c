/* A reader's tables: of constraints, of each schema's keywords, of patterns and of terms. */
#include "text/grammar/schema/terms/terms.h"

#include <string.h>

#include "text/grammar/schema/terms/expand.h"

enum {
    MAX_DEPTH = 128,
    MAX_ALIASES = 16,
    EFFORT_PER_SCHEMA = 4,
};

struct known_pattern {
    const char *fault;
    bool is_unrolled;
    struct nfa nfa;
};

struct expansion {
    struct terms terms[2]; /* by approximation */
    bool is_begun[2];
};

struct schema_reader schema_reader_make(struct grammar_builder *builder, const json_t *root,
                                        uint64_t ignored)
{
    const troupe_allocator *allocator = builder->edges.allocator;
    return (struct schema_reader){
        builder,
        root,
        draft_of(root),
        ignored,
        .place = root,
        .references = references_make(builder, root),
        .arena.allocator = allocator,
        .lists = interner_empty(allocator),
        .expansions = builder_buffer(builder),
        .schemas = interner_empty(allocator),
        .keywords = builder_buffer(builder),
        .pattern_texts = interner_empty(allocator),
        .patterns = builder_buffer(builder),
    };
}

void schema_reader_free(struct schema_reader *reader)
{
    for (size_t i = 0; i < BUFFER_COUNT(&reader->patterns, struct known_pattern); i++)
        nfa_free(&((struct known_pattern *)reader->patterns.bytes)[i].nfa);
    references_free(&reader->references);
    arena_free(&reader->arena);
    interner_free(&reader->lists);
    buffer_free(&reader->expansions);
    interner_free(&reader->schemas);
    buffer_free(&reader->keywords);
    interner_free(&reader->pattern_texts);
    buffer_free(&reader->patterns);
}

bool reader_descend(struct schema_reader *reader)
{
    bool may_descend = reader->depth < MAX_DEPTH;
    reader->depth += may_descend;
    return may_descend;
}

const void *reader_copy(struct schema_reader *reader, const void *bytes, size_t size)
{
    bool is_wanted = size && builder_spend(reader->builder, size / 32);
    const void *copy = is_wanted ? arena_copy(&reader->arena, bytes, size) : NULL;
    reader->builder->edges.failed |= reader->arena.failed;
    return copy;
}

/* The elements that keywords_find checks in a keyword's value. A long text counts as several.
 * NOLINTNEXTLINE(misc-no-recursion): JSON's parser limits the depth */
static uint64_t elements_count(const json_t *value, bool is_map)
{
    uint64_t count = 1 + json_string_length(value) / 64;
    for (size_t i = 0; i < json_array_size(value); i++)
        count += elements_count(json_array_get(value, i), false);
    const char *name;
    json_t *member;
    json_object_foreach(is_map ? (json_t *)value : NULL, name, member)
    {
        count += elements_count(member, false);
    }
    return count;
}

struct keyword_sets reader_keywords(struct schema_reader *reader, const json_t *schema)
{
    uint32_t number;
    if (!builder_intern(reader->builder, &reader->schemas, &schema, sizeof schema, &number))
        return (struct keyword_sets){0};
    if (number < BUFFER_COUNT(&reader->keywords, struct keyword_sets))
        return ((struct keyword_sets *)reader->keywords.bytes)[number];
    struct keyword_sets sets = keywords_find(schema, reader->draft);
    builder_spend(reader->builder, EFFORT_PER_SCHEMA);
    for (uint64_t left = sets.valid | sets.malformed; left;) {
        const json_t *value = keyword_value(schema, keyword_take(&left));
        builder_spend(reader->builder, elements_count(value, true) / 8);
    }
    sets.malformed |= sets.valid & reader->ignored;
    sets.valid &= ~reader->ignored;
    builder_append(reader->builder, &reader->keywords, &sets, sizeof sets);
    return sets;
}

/* ---- Patterns ---- */

static struct known_pattern *pattern_find(struct schema_reader *reader, const char *text)
{
    struct grammar_builder *builder = reader->builder;
    uint32_t number;
    if (!builder_intern(builder, &reader->pattern_texts, text, strlen(text), &number))
        return NULL;
    if (number == BUFFER_COUNT(&reader->patterns, struct known_pattern)) {
        struct known_pattern known = {.nfa = nfa_empty(builder)};
        struct error error;
        if (!pattern_parse((struct pattern){text, .max_ways = reader->max_ways},
                           &(struct counts){0, COUNT_UNLIMITED}, &known.nfa, &error))
            known.fault = reader_copy(reader, error.message, strlen(error.message));
        nfa_free(&known.nfa);
        builder_append(builder, &reader->patterns, &known, sizeof known);
    }
    return builder_has_failed(builder) ? NULL
                                       : (struct known_pattern *)reader->patterns.bytes + number;
}

const char *reader_pattern_fault(struct schema_reader *reader, const char *pattern)
{
    const struct known_pattern *known = pattern_find(reader, pattern);
    return known ? known->fault : NULL;
}

struct nfa *reader_pattern(struct schema_reader *reader, const char *pattern)
{
    struct known_pattern *known = pattern_find(reader, pattern);
    if (known && !known->is_unrolled) {
        known->is_unrolled = true;
        /* Only the builder can fail now. */
        pattern_parse((struct pattern){.text = pattern}, NULL, &known->nfa, &(struct error){0});
    }
    return known && !builder_has_failed(reader->builder) ? &known->nfa : NULL;
}

/* ---- Lists ---- */

uint32_t list_with(struct schema_reader *reader, uint32_t list, struct constraint constraint)
{
    uint32_t number;
    constraint.rest = list;
    return builder_intern(reader->builder, &reader->lists, &constraint, sizeof constraint, &number)
               ? number + 1
               : LIST_EMPTY;
}

const struct constraint *list_first(struct schema_reader *reader, uint32_t list)
{
    if (!list || builder_has_failed(reader->builder))
        return NULL;
    const struct constraint *c = interner_entry(&reader->lists, list - 1)->key;
    bool has_name = c->text && c->subjects == KIND_OBJECT;
    return reader_step_over(reader, has_name ? c->text : "") ? c : NULL;
}

const struct constraint *list_find(struct schema_reader *reader, uint32_t list,
                                   enum constraint_kind kind, unsigned subjects)
{
    FOR_EACH_CONSTRAINT (c, reader, list) {
        if (c->kind == kind && (c->subjects & subjects))
            return c;
    }
    return NULL;
}

/* Follows references that add nothing, so that all their users share one conjunction. */
static const json_t *alias_follow(struct schema_reader *reader, const json_t *schema)
{
    for (int i = 0; i < MAX_ALIASES && json_is_object(schema); i++) {
        struct keyword_sets sets = reader_keywords(reader, schema);
        if (!sets.valid && !sets.malformed)
            return json_true();
        bool is_alias = sets.valid == KEYWORD_BIT(KEYWORD_REF) && !sets.malformed &&
                        !schema_is_nullable(reader, schema);
        const json_t *target = is_alias ? reference_follow(&reader->references, schema) : NULL;
        if (!target)
            break;
        schema = target;
    }
    return schema ? schema : json_true();
}

uint32_t conjunction_with(struct schema_reader *reader, uint32_t conjunction, const json_t *schema,
                          bool is_negated)
{
    schema = alias_follow(reader, schema);
    if (is_negated ? json_is_false(schema) : json_is_true(schema))
        return conjunction;
    FOR_EACH_CONSTRAINT (c, reader, conjunction) {
        if (c->kind == CONSTRAINT_SCHEMA && c->schema == schema && c->is_negated == is_negated)
            return conjunction;
    }
    return list_with(reader, conjunction,
                     (struct constraint){schema, .kind = CONSTRAINT_SCHEMA, .subjects = KIND_ANY,
                                         .is_negated = is_negated});
}

uint32_t conjunction_join(struct schema_reader *reader, uint32_t a, uint32_t b)
{
    if (a == LIST_EMPTY)
        return b;
    FOR_EACH_CONSTRAINT (c, reader, b)
        a = conjunction_with(reader, a, c->schema, c->is_negated);
    return a;
}

/* ---- Terms ---- */

/* The pointer is valid until the next call. NULL if the builder has failed. */
static struct expansion *expansion_find(struct schema_reader *reader, uint32_t conjunction)
{
    if (!reader_step(reader))
        return NULL;
    uint32_t *index = &interner_entry(&reader->lists, conjunction - 1)->value;
    if (!*index) {
        builder_append(reader->builder, &reader->expansions, &(struct expansion){0},
                       sizeof(struct expansion));
        *index = (uint32_t)BUFFER_COUNT(&reader->expansions, struct expansion);
    }
    return reader_step(reader) ? (struct expansion *)reader->expansions.bytes + *index - 1 : NULL;
}

struct terms terms_of(struct reading reading, uint32_t conjunction)
{
    static const struct term anything = {.kinds = KIND_ANY};
    struct schema_reader *reader = reading.reader;
    enum approximation side = reading.approximation;
    if (conjunction == LIST_EMPTY)
        return (struct terms){&anything, .count = 1};
    struct terms terms = {.is_unknown = true};
    struct expansion *known = expansion_find(reader, conjunction);
    if (known && known->is_begun[side])
        return known->terms[side];
    if (!known || !reader_descend(reader))
        return terms;
    known->is_begun[side] = true;
    known->terms[side] = terms;
    struct buffer made = builder_buffer(reader->builder);
    conjunction_expand(reading, conjunction, &made);
    reader->depth--;
    const struct term *list = reader_copy(reader, made.bytes, made.size);
    known = expansion_find(reader, conjunction);
    if (known)
        terms = known->terms[side] = (struct terms){list, .count = made.size / sizeof *list};
    buffer_free(&made);
    return terms;
}
