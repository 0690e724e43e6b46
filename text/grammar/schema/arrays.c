/* The arrays that a term allows. Leading items with their own schemas are laid out one by one, and
 * the rest are counted. With `contains`, each place has two nodes: one for before the item that
 * matches it, and one for after. */
#include "runtime/integer.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/literal.h"

struct array {
    struct compiler *c;
    struct grammar_builder *builder;
    struct term term;
    struct counts left; /* for the items from the next one on */
    uint32_t leading_count;
    bool has_wanted;
    uint32_t wanted;       /* the conjunction of `contains` */
    uint32_t first_wanted; /* the first index at which an item can match it */
    uint32_t before[2];    /* the next item, by whether the wanted one has come */
};

static void close_add(const struct array *a, uint32_t after)
{
    builder_bytes(a->builder, json_then_space(a->c->rules, after), GRAMMAR_END, ']', ']');
}

static void item_add(const struct array *a, uint32_t from, uint32_t to, uint32_t conjunction)
{
    builder_edge(a->builder, (struct grammar_edge){from, to, compiler_rule(a->c, conjunction),
                                                   .kind = EDGE_CALL_VALUE});
}

static void leading_add(struct array *a, uint32_t index)
{
    uint32_t item = item_schemas(a->c->reader, a->term, index);
    uint32_t after[] = {builder_node(a->builder), 0};
    after[true] = builder_node(a->builder);
    if (a->has_wanted && index >= a->first_wanted)
        item_add(a, a->before[false], after[true], conjunction_join(a->c->reader, item, a->wanted));
    a->left.min -= a->left.min > 0;
    a->left.max -= a->left.max != COUNT_UNLIMITED;
    if (a->left.min == 0)
        close_add(a, after[true]);
    for (int has_come = !a->has_wanted; has_come < 2; has_come++) {
        item_add(a, a->before[has_come], after[has_come], item);
        a->before[has_come] = json_then_sign(a->c->rules, after[has_come], ",");
    }
}

/* Adds the rest's first item and each later one, where it leaves room for `spare` more. */
static void rest_item_add(const struct array *a, uint32_t first, uint32_t previous, uint32_t to,
                          uint32_t conjunction, uint32_t spare)
{
    struct grammar_builder *builder = a->builder;
    uint32_t item =
        json_then_sign(a->c->rules, builder_then(builder, previous, EDGE_COUNT, spare), ",");
    uint32_t counting = builder_then_counter(builder, first, a->left.min, a->left.max);
    if (a->left.max > spare)
        builder_skip(builder, builder_then(builder, counting, EDGE_COUNT, spare), item);
    item_add(a, item, to, conjunction);
}

static void rest_add(const struct array *a)
{
    uint32_t item = item_schemas(a->c->reader, a->term, a->leading_count);
    uint32_t after = builder_node(a->builder);
    rest_item_add(a, a->before[true], after, after, item, 0);
    close_add(a, builder_then(a->builder, after, EDGE_IF_ENOUGH, 0));
    if (!a->has_wanted)
        return;
    uint32_t waiting = builder_node(a->builder);
    uint32_t found = builder_node(a->builder);
    rest_item_add(a, a->before[false], waiting, waiting, item, 1);
    rest_item_add(a, a->before[false], waiting, found,
                  conjunction_join(a->c->reader, item, a->wanted), 0);
    /* The minimum may need more items after it. */
    builder_edge(a->builder,
                 (struct grammar_edge){found, after, compiler_rule(a->c, item), .kind = EDGE_SKIP});
}

/* Where an array must fail several schemas of items, one item fails them all. */
static bool layout_read(struct array *a)
{
    bool has_contains = false;
    FOR_EACH_CONSTRAINT (each, a->c->reader, a->term.constraints) {
        if (each->kind == CONSTRAINT_ITEM || each->kind == CONSTRAINT_ITEMS_FROM ||
            each->kind == CONSTRAINT_CONTAINS)
            a->leading_count =
                MAX(a->leading_count, each->number + (each->kind == CONSTRAINT_ITEM));
        if (each->kind != CONSTRAINT_CONTAINS)
            continue;
        has_contains |= each->keyword == KEYWORD_CONTAINS;
        if (a->has_wanted && (has_contains || !a->c->is_exact)) {
            if (!compiler_waive(a->c, each, "an array may have only one \"contains\""))
                return false;
            continue;
        }
        a->has_wanted = true;
        a->wanted = conjunction_join(a->c->reader, a->wanted, each->value);
        a->first_wanted = MAX(a->first_wanted, each->number);
    }
    return true;
}

/* ---- Unique items ---- */

/* Drops repeats from a list of values. */
static void values_thin(struct schema_reader *reader, struct buffer *list)
{
    const json_t **values = (const json_t **)list->bytes;
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(list, json_t *) && reader_step(reader); i++) {
        size_t at = 0;
        while (at < kept && !values_are_equal(reader, values[at], values[i]))
            at++;
        if (at == kept)
            values[kept++] = values[i];
    }
    buffer_truncate(list, kept * sizeof(json_t *));
}

static bool is_finite(const struct array *a, struct terms items)
{
    for (size_t i = 0; i < items.count; i++) {
        if (!term_literals(a->c->reader, items.list[i]) &&
            (items.list[i].kinds & ~(KIND_NULL | KIND_BOOLEAN)))
            return false;
    }
    return a->leading_count == 0 && !a->has_wanted;
}

static bool values_list(const struct array *a, struct terms items, struct buffer *values)
{
    const json_t *constants[] = {json_null(), json_true(), json_false()};
    for (size_t i = 0; i < items.count; i++) {
        struct term term = items.list[i];
        if (!compiler_waive_faults(a->c, term, term.kinds) ||
            !compiler_literals_list(a->c, term, values))
            return false;
        for (size_t at = 0; at < COUNT_OF(constants); at++) {
            if (term_allows(a->c->reading, term, constants[at]) != VERDICT_NO)
                builder_append(a->builder, values, &constants[at], sizeof(json_t *));
        }
    }
    values_thin(a->c->reader, values);
    return true;
}

/* A flag records that a value has appeared. */
static void unique_add(const struct array *a, const json_t *const *values, uint32_t count)
{
    struct grammar_builder *builder = a->builder;
    uint32_t after = builder_node(builder);
    uint32_t comma = builder_node(builder);
    uint32_t item = json_then_sign(a->c->rules, builder_then(builder, comma, EDGE_COUNT, 0), ",");
    uint32_t counting = builder_then_counter(builder, a->before[true], a->left.min, a->left.max);
    builder_skip(builder, builder_then(builder, counting, EDGE_COUNT, 0), item);
    for (uint32_t i = 0; i < count && !builder_has_failed(builder); i++) {
        uint32_t rule = literal_rule(a->c->rules, values[i]);
        uint32_t node =
            builder_then_value(builder, builder_then(builder, item, EDGE_UNLESS_FLAG, i), rule);
        builder_skip(builder, builder_then(builder, node, EDGE_SET_FLAG, i), after);
        builder_edge(builder,
                     (struct grammar_edge){after, comma, rule, i, .kind = EDGE_UNLESS_FLAG});
    }
    close_add(a, builder_then(builder, after, EDGE_IF_ENOUGH, 0));
}

static bool unique_items_add(const struct array *a, struct terms items)
{
    struct buffer values = builder_buffer(a->builder);
    bool is_listed = values_list(a, items, &values);
    uint32_t count = (uint32_t)BUFFER_COUNT(&values, json_t *);
    if (is_listed && count >= a->left.min)
        unique_add(a, (const json_t *const *)values.bytes, count);
    buffer_free(&values);
    return is_listed;
}

bool arrays_add(struct compiler *c, uint32_t from, struct term term)
{
    struct array a = {c, c->builder, term, .left = term_counts(c->reader, term, KIND_ARRAY)};
    if (a.left.min > a.left.max)
        return true;
    if (!layout_read(&a))
        return false;
    a.before[a.has_wanted] = builder_node(c->builder);
    a.before[!a.has_wanted] = json_then_sign(c->rules, from, "[");
    if (a.left.min == 0 && !a.has_wanted)
        builder_bytes(c->builder, a.before[true], GRAMMAR_END, ']', ']');
    const struct constraint *unique =
        a.left.max > 1 ? list_find(c->reader, term.constraints, CONSTRAINT_UNIQUE, KIND_ARRAY)
                       : NULL;
    if (unique) {
        struct terms items = terms_of(c->reading, item_schemas(c->reader, term, 0));
        if (is_finite(&a, items))
            return unique_items_add(&a, items);
        if (!compiler_waive(c, unique,
                            "it is supported only if an \"enum\" lists what the items may be. "
                            "Remove it, and check for repeats yourself"))
            return false;
    }
    for (uint32_t i = 0; i < a.leading_count && a.left.max > 0 && reader_step(c->reader); i++)
        leading_add(&a, i);
    if (a.left.max > 0)
        rest_add(&a);
    return true;
}
