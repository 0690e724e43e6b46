/* A flag records that a member has appeared, so the grammar grows linearly with the number of
 * members. A comma is allowed while some member can still follow, and the closing brace once no
 * required member is missing. */
#include "text/grammar/schema/object.h"

#include <string.h>

#include "text/grammar/schema/other_keys.h"

#define NO_MEMBER UINT32_MAX

struct object {
    const struct json_rules *rules;
    uint32_t quoted; /* the node after a key's opening quote */
    uint32_t valued; /* the node after a value */
    uint32_t comma;  /* the node before a comma */
};

static void value_add(const struct object *o, uint32_t after_key, uint32_t rule)
{
    uint32_t from = json_then_sign(o->rules, after_key, ":");
    builder_edge(o->rules->builder,
                 (struct grammar_edge){from, o->valued, rule, .kind = EDGE_CALL_VALUE});
}

/* The member may appear only after `previous`. That leaves no dead end after a comma, since
 * `previous` can then appear itself. */
static void member_add(const struct object *o, const struct member *member, uint32_t flag,
                       uint32_t previous)
{
    struct grammar_builder *builder = o->rules->builder;
    uint32_t node = builder_then(builder, o->quoted, EDGE_UNLESS_FLAG, flag);
    if (previous != NO_MEMBER)
        node = builder_then(builder, node, EDGE_IF_FLAG, previous);
    node = json_then_string_rest(o->rules, node, member->name, strlen(member->name));
    value_add(o, builder_then(builder, node, EDGE_SET_FLAG, flag), member->rule);
    builder_edge(builder, (struct grammar_edge){o->valued, o->comma, member->rule, flag,
                                                .kind = EDGE_UNLESS_FLAG});
}

/* The test of a required member's flag is dropped if no value fits the member. The object then has
 * no end, and is dropped whole. */
static uint32_t then_required(struct grammar_builder *builder, uint32_t from, uint32_t rule,
                              uint32_t flag)
{
    uint32_t to = builder_node(builder);
    builder_edge(builder, (struct grammar_edge){from, to, rule, flag, .kind = EDGE_IF_FLAG});
    return to;
}

void object_add(const struct json_rules *rules, uint32_t from, const struct buffer *members,
                uint32_t others)
{
    struct grammar_builder *builder = rules->builder;
    builder->edges.failed |= members->failed;
    const struct member *list = (const struct member *)members->bytes;
    uint32_t count = (uint32_t)(members->size / sizeof *list);
    uint32_t opened = json_then_sign(rules, from, "{");
    struct object o = {rules, .quoted = builder_then_text(builder, opened, "\"")};
    o.valued = builder_node(builder);
    o.comma = builder_node(builder);
    builder_bytes(builder, json_then_sign(rules, o.comma, ","), o.quoted, '"', '"');

    uint32_t complete = o.valued;
    uint32_t previous = NO_MEMBER;
    for (uint32_t i = 0; i < count && !builder_has_failed(builder); i++) {
        bool is_in_order = list[i].presence == MEMBER_REQUIRED_IN_ORDER;
        member_add(&o, &list[i], i, is_in_order ? previous : NO_MEMBER);
        previous = is_in_order ? i : previous;
        if (list[i].presence != MEMBER_OPTIONAL)
            complete = then_required(builder, complete, list[i].rule, i);
    }
    builder_bytes(builder, json_then_space(rules, complete), GRAMMAR_END, '}', '}');
    if (complete == o.valued)
        builder_bytes(builder, opened, GRAMMAR_END, '}', '}');
    if (others == NO_OTHER_MEMBERS || builder_has_failed(builder))
        return;
    value_add(&o, builder_then_value(builder, o.quoted, other_keys_rule(rules, list, count)),
              others);
    builder_edge(builder, (struct grammar_edge){o.valued, o.comma, others, .kind = EDGE_SKIP});
}
