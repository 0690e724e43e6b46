/* An exact schema is simply compiled. A lenient one is first tried in a builder of its own, since
 * edges cannot be taken back. */
#include "text/grammar/schema/schema.h"

#include "runtime/integer.h"
#include "text/grammar/schema/compiler.h"

enum {
    LENIENT_MAX_EDGES = GRAMMAR_MAX_EDGES / 4, /* for one schema */
    LENIENT_SHARE = GRAMMAR_MAX_EDGES / 2,     /* once a grammar is this large, none is tried */
};

/* What a second try leaves out, if the first is too large or unsatisfiable. */
#define COSTLY_KEYWORDS                                                                            \
    (KEYWORD_BIT(KEYWORD_ENUM) | KEYWORD_BIT(KEYWORD_MULTIPLE_OF) | KEYWORD_BIT(KEYWORD_PATTERN) | \
     KEYWORD_BIT(KEYWORD_FORMAT) | KEYWORD_BIT(KEYWORD_CONTAINS) |                                 \
     KEYWORD_BIT(KEYWORD_UNIQUE_ITEMS) | KEYWORD_BIT(KEYWORD_MIN_PROPERTIES) |                     \
     KEYWORD_BIT(KEYWORD_PROPERTY_NAMES) | KEYWORD_BIT(KEYWORD_DEPENDENCIES) |                     \
     KEYWORD_BIT(KEYWORD_DEPENDENT_SCHEMAS) | KEYWORD_BIT(KEYWORD_NOT) | KEYWORD_BIT(KEYWORD_IF))

/* The larger of its edges, its nodes and its effort, in edges. */
static uint64_t builder_size(const struct grammar_builder *builder)
{
    return MAX(MAX(BUFFER_COUNT(&builder->edges, struct grammar_edge), builder->last_node),
               builder->effort / EFFORT_PER_EDGE);
}

/* Stands for a rule of the real builder. */
static uint32_t placeholder_rule(struct grammar_builder *trial)
{
    return builder_before_bytes(trial, GRAMMAR_END, 0, 0);
}

/* The real builder pays for a try that fails. It also fails itself if the outcome depended on its
 * own limit, or on a lack of memory. */
static bool is_enforceable(const struct json_rules *rules, struct schema_target target,
                           uint64_t ignored)
{
    struct grammar_builder *builder = rules->builder;
    struct grammar_builder trial =
        builder_empty(builder->edges.allocator, MIN(builder->max_edges, LENIENT_MAX_EDGES));
    struct json_dialect dialect = rules->dialect;
    dialect.quote_rule = target.raw_end_rule = placeholder_rule(&trial);
    struct json_rules trial_rules = json_rules_make_dialect(&trial, dialect);
    struct arena arena = {.allocator = builder->edges.allocator};
    struct error error;
    uint32_t rule;
    bool is_made = target_compile(&trial_rules, target, ignored, &rule, &error) &&
                   builder_finish(&trial, rule, &arena, &error);
    builder->edges.failed |= !is_made && error.status == TROUPE_NO_MEMORY;
    builder->is_too_large |= trial.is_too_large && trial.max_edges < LENIENT_MAX_EDGES;
    if (!is_made)
        builder_spend(builder, EFFORT_PER_EDGE * MIN(builder_size(&trial), trial.max_edges));
    arena_free(&arena);
    builder_free(&trial);
    return is_made;
}

static bool lenient_compile(const struct json_rules *rules, struct schema_target target,
                            uint64_t ignored, uint32_t *rule, struct error *error)
{
    struct grammar_builder *builder = rules->builder;
    uint32_t enforced;
    uint32_t relaxed;
    if (!target_compile(rules, target, ignored, &enforced, error))
        return false;
    target.root = NULL;
    target.mode = SCHEMA_RELAXED;
    if (!target_compile(rules, target, 0, &relaxed, error))
        return false;
    *rule = builder_node(builder);
    builder_edge(builder, (struct grammar_edge){*rule, enforced, .kind = EDGE_UNLESS_RELAXED});
    builder_edge(builder, (struct grammar_edge){*rule, relaxed, .kind = EDGE_IF_RELAXED});
    return true;
}

bool schema_compile_target(const struct json_rules *rules, struct schema_target target,
                           uint32_t *rule, struct error *error)
{
    static const uint64_t tries[] = {0, COSTLY_KEYWORDS};
    if (target.mode == SCHEMA_EXACT || !target.root)
        return target_compile(rules, target, 0, rule, error);
    for (size_t i = 0; i < COUNT_OF(tries) && !builder_has_failed(rules->builder) &&
                       builder_size(rules->builder) < LENIENT_SHARE;
         i++) {
        if (is_enforceable(rules, target, tries[i]))
            return lenient_compile(rules, target, tries[i], rule, error);
    }
    target.root = NULL;
    return target_compile(rules, target, 0, rule, error);
}
