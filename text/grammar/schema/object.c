/* A flag records that a member has appeared, so the grammar grows linearly with the number of
 * members. A comma is allowed while some member can still follow, and the closing brace once
 * nothing is missing.
 *
 * A guard is a node that no path visits. An edge that has it as its rule is dropped unless the
 * guard can reach the end, which is how an object learns that no value fits one of its members. */
#include "text/grammar/schema/object.h"

#include <string.h>

#include "runtime/allocator.h"
#include "text/grammar/schema/quoting.h"

/* The nodes that lead to some of the keys. */
struct lane {
    uint32_t comma; /* before the comma */
    uint32_t key;   /* after it, or after the opening brace */
};

/* The flags are those of the members, then those of the groups of others, then `other_flag`, and
 * then one for each optional member that the minimum needs. */
struct object {
    const struct json_rules *rules;
    struct grammar_builder *builder;
    const struct object_form *form;
    const struct member *members;
    uint32_t count;
    const struct others *others;
    uint32_t others_count;
    uint32_t other_flag; /* an unlisted member has appeared */
    uint32_t needed;     /* of the members that are not required */
    uint32_t room;
    uint32_t *guards;     /* by member */
    struct lane lanes[2]; /* by whether a member is required; only the first uses up room */
    uint32_t valued;      /* after a value */
    uint32_t counted;     /* after a value that counts towards the minimum */
};

struct object_form object_form_empty(const struct grammar_builder *builder)
{
    struct buffer empty = builder_buffer(builder);
    return (struct object_form){empty, empty, empty, .counts.max = COUNT_UNLIMITED};
}

void object_form_free(struct object_form *form)
{
    buffer_free(&form->members);
    buffer_free(&form->others);
    buffer_free(&form->companions);
}

static void guarded_add(const struct object *o, uint32_t from, uint32_t to, uint32_t guard)
{
    builder_edge(o->builder, (struct grammar_edge){from, to, guard, .kind = EDGE_SKIP});
}

/* A guard that holds if both do. */
static uint32_t guard_of_both(const struct object *o, uint32_t a, uint32_t b)
{
    uint32_t guard = builder_node(o->builder);
    guarded_add(o, guard, a, b);
    return guard;
}

static uint32_t then_test(const struct object *o, uint32_t from, enum edge_kind kind, uint32_t flag,
                          uint32_t guard)
{
    uint32_t to = builder_node(o->builder);
    builder_edge(o->builder, (struct grammar_edge){from, to, guard, flag, .kind = (uint16_t)kind});
    return to;
}

static void value_add(const struct object *o, uint32_t after_key, uint32_t rule, uint32_t to)
{
    uint32_t from = json_then_sign(o->rules, after_key, ":");
    builder_edge(o->builder, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL_VALUE});
}

/* ---- Listed members ---- */

/* A member can appear only if it has a value, and so has each member that it brings in. `reached`
 * and `marks` have a place for each member. */
static uint32_t member_guard(const struct object *o, uint32_t index, uint32_t *reached,
                             uint32_t *marks)
{
    const struct companion *pairs = (const struct companion *)o->form->companions.bytes;
    size_t pair_count = BUFFER_COUNT(&o->form->companions, struct companion);
    uint32_t guard = o->members[index].rule;
    reached[0] = index;
    marks[index] = index + 1;
    for (uint32_t at = 0, count = 1; at < count && builder_spend(o->builder, pair_count / 16);
         at++) {
        for (size_t i = 0; i < pair_count; i++) {
            if (pairs[i].member != reached[at] || marks[pairs[i].needed] == index + 1)
                continue;
            marks[pairs[i].needed] = index + 1;
            reached[count++] = pairs[i].needed;
            guard = guard_of_both(o, guard, o->members[pairs[i].needed].rule);
        }
    }
    return guard;
}

/* That the member must follow another leaves no dead end after a comma, since the other can then
 * appear itself. Keys share their opening quote, which keeps states small, unless some are bare:
 * then the quote may come only if a key that needs it is left. */
static void member_add(const struct object *o, uint32_t index)
{
    const struct member *member = &o->members[index];
    struct lane lane = o->lanes[member->is_required];
    struct quotings quotings = name_quotings(o->rules, member->name);
    uint32_t named = builder_node(o->builder);
    bool shares_quote = !o->rules->dialect.quote;
    for (size_t i = 0; i < quotings.count; i++) {
        struct quoting quoting = quotings.list[i];
        uint32_t node = shares_quote ? quoting_then_start(o->builder, quoting, lane.key) : lane.key;
        node = then_test(o, node, EDGE_UNLESS_FLAG, index, o->guards[index]);
        if (member->previous)
            node = builder_then(o->builder, node, EDGE_IF_FLAG, member->previous - 1);
        node = shares_quote ? node : quoting_then_start(o->builder, quoting, node);
        quoting_rest_add(o->builder, quoting, node, named, member->name, strlen(member->name));
    }
    value_add(o, builder_then(o->builder, named, EDGE_SET_FLAG, index), member->rule,
              member->is_required ? o->valued : o->counted);
    builder_edge(o->builder, (struct grammar_edge){o->valued, lane.comma, o->guards[index], index,
                                                   .kind = EDGE_UNLESS_FLAG});
}

static uint32_t then_required(const struct object *o, uint32_t node)
{
    for (uint32_t i = 0; i < o->count && !builder_has_failed(o->builder); i++)
        node = o->members[i].is_required ? then_test(o, node, EDGE_IF_FLAG, i, o->guards[i]) : node;
    return node;
}

static uint32_t then_companions(const struct object *o, uint32_t node)
{
    const struct companion *pairs = (const struct companion *)o->form->companions.bytes;
    for (size_t i = 0; i < BUFFER_COUNT(&o->form->companions, struct companion); i++) {
        uint32_t next = builder_then(o->builder, node, EDGE_UNLESS_FLAG, pairs[i].member);
        builder_skip(o->builder, builder_then(o->builder, node, EDGE_IF_FLAG, pairs[i].needed),
                     next);
        node = next;
    }
    return node;
}

/* ---- The minimum ---- */

static uint32_t enough_flag(const struct object *o)
{
    return o->other_flag + o->needed;
}

/* Sets the first of the minimum's flags that is clear. */
static void count_add(const struct object *o)
{
    uint32_t node = o->counted;
    for (uint32_t flag = o->other_flag + 1;
         flag <= enough_flag(o) && !builder_has_failed(o->builder); flag++) {
        uint32_t clear = builder_then(o->builder, node, EDGE_UNLESS_FLAG, flag);
        builder_skip(o->builder, builder_then(o->builder, clear, EDGE_SET_FLAG, flag), o->valued);
        node = builder_then(o->builder, node, EDGE_IF_FLAG, flag);
    }
    builder_skip(o->builder, node, o->valued);
}

/* `at_least[n]` is a guard that holds if n of the members so far can appear. */
static void candidate_add(const struct object *o, uint32_t *at_least, uint32_t guard)
{
    for (uint32_t n = o->needed; n > 0 && !builder_has_failed(o->builder); n--) {
        uint32_t either = guard_of_both(o, at_least[n - 1], guard);
        builder_skip(o->builder, either, at_least[n]);
        at_least[n] = either;
    }
}

static uint32_t minimum_guard(const struct object *o, uint32_t *at_least)
{
    for (uint32_t n = 1; n <= o->needed; n++)
        at_least[n] = builder_node(o->builder);
    for (uint32_t i = 0; i < o->count; i++) {
        if (!o->members[i].is_required)
            candidate_add(o, at_least, o->guards[i]);
    }
    for (uint32_t i = 0; i < o->others_count; i++) {
        const struct others *each = &o->others[i];
        if (each->role == OTHERS_DISTINCT)
            candidate_add(o, at_least, guard_of_both(o, each->key, each->rule));
        else if (each->role == OTHERS_COUNTED)
            guarded_add(o, at_least[o->needed], each->key, each->rule);
    }
    return at_least[o->needed];
}

/* ---- Unlisted members ---- */

static uint32_t then_others_allowed(const struct object *o, uint32_t node, uint32_t index)
{
    enum others_role role = o->others[index].role;
    if (role == OTHERS_DISTINCT && o->room != COUNT_UNLIMITED)
        node = builder_then(o->builder, node, EDGE_UNLESS_FLAG, o->count + index);
    if (role == OTHERS_COUNTED || !o->needed)
        return node;
    return builder_then(o->builder, node, role == OTHERS_DISTINCT ? EDGE_UNLESS_FLAG : EDGE_IF_FLAG,
                        enough_flag(o));
}

/* `from` has the nodes from which the group's comma and key may be reached. */
static void others_add(const struct object *o, uint32_t index, struct lane from)
{
    struct grammar_builder *builder = o->builder;
    const struct others *others = &o->others[index];
    guarded_add(o, then_others_allowed(o, from.comma, index), o->lanes[false].comma,
                guard_of_both(o, others->key, others->rule));
    uint32_t named =
        builder_then_value(builder, then_others_allowed(o, from.key, index), others->key);
    if (o->form->needs_other)
        named = builder_then(builder, named, EDGE_SET_FLAG, o->other_flag);
    if (others->role != OTHERS_DISTINCT) {
        value_add(o, named, others->rule, o->counted);
        return;
    }
    uint32_t flag = o->count + index;
    uint32_t first = builder_then(builder, named, EDGE_UNLESS_FLAG, flag);
    value_add(o, builder_then(builder, first, EDGE_SET_FLAG, flag), others->rule, o->counted);
    value_add(o, builder_then(builder, named, EDGE_IF_FLAG, flag), others->rule, o->valued);
}

/* Returns a guard that holds if some unlisted member can appear. */
static uint32_t all_others_add(const struct object *o, uint32_t complete)
{
    struct lane anywhere = {o->valued, o->lanes[false].key};
    struct lane last = {complete, GRAMMAR_END};
    uint32_t guard = builder_node(o->builder);
    for (uint32_t i = 0; i < o->others_count && !builder_has_failed(o->builder); i++) {
        if (o->others[i].follows_required && last.key == GRAMMAR_END)
            last.key = then_required(o, anywhere.key);
        others_add(o, i, o->others[i].follows_required ? last : anywhere);
        if (o->form->needs_other)
            guarded_add(o, guard, o->others[i].key, o->others[i].rule);
    }
    return guard;
}

/* ---- The whole object ---- */

static struct lane lane_make(const struct object *o, uint32_t opened, bool uses_room)
{
    struct lane lane = {.comma = builder_node(o->builder)};
    uint32_t before = uses_room ? builder_then(o->builder, lane.comma, EDGE_COUNT, 0) : lane.comma;
    lane.key = json_then_sign(o->rules, before, ",");
    builder_edge(o->builder, (struct grammar_edge){opened, lane.key,
                                                   .kind = uses_room ? EDGE_COUNT : EDGE_SKIP});
    return lane;
}

static void members_add(struct object *o, uint32_t from, uint32_t *scratch)
{
    struct grammar_builder *builder = o->builder;
    bool has_max = o->room != COUNT_UNLIMITED;
    uint32_t opened = json_then_sign(o->rules, from, "{");
    opened = has_max ? builder_then_counter(builder, opened, 0, o->room) : opened;
    o->lanes[false] = lane_make(o, opened, has_max);
    o->lanes[true] = has_max ? lane_make(o, opened, false) : o->lanes[false];
    o->valued = builder_node(builder);
    o->counted = o->needed ? builder_node(builder) : o->valued;
    for (uint32_t i = 0; i < o->count && !builder_has_failed(builder); i++) {
        o->guards[i] = member_guard(o, i, scratch, scratch + o->count);
        member_add(o, i);
    }
    uint32_t complete = then_required(o, o->valued);
    uint32_t other_guard = all_others_add(o, complete);
    if (complete == o->valued && !o->needed && !o->form->needs_other)
        builder_bytes(builder, opened, GRAMMAR_END, '}', '}');
    complete = then_companions(o, complete);
    if (o->form->needs_other)
        complete = then_test(o, complete, EDGE_IF_FLAG, o->other_flag, other_guard);
    if (o->needed) {
        count_add(o);
        complete = then_test(o, complete, EDGE_IF_FLAG, enough_flag(o),
                             minimum_guard(o, scratch + 2 * o->count));
    }
    builder_bytes(builder, json_then_space(o->rules, complete), GRAMMAR_END, '}', '}');
}

void object_add(const struct json_rules *rules, uint32_t from, const struct object_form *form)
{
    struct grammar_builder *builder = rules->builder;
    struct object o = {rules,
                       builder,
                       form,
                       (const struct member *)form->members.bytes,
                       (uint32_t)BUFFER_COUNT(&form->members, struct member),
                       (const struct others *)form->others.bytes,
                       .others_count = (uint32_t)BUFFER_COUNT(&form->others, struct others)};
    uint32_t required = 0;
    for (uint32_t i = 0; i < o.count; i++)
        required += o.members[i].is_required;
    if (required > form->counts.max || form->counts.min > form->counts.max)
        return;
    o.other_flag = o.count + o.others_count;
    o.needed = form->counts.min > required ? form->counts.min - required : 0;
    o.room = form->counts.max - (form->counts.max == COUNT_UNLIMITED ? 0 : required);
    if (!builder_spend(builder, o.needed))
        return;
    o.guards = allocator_new(builder->edges.allocator, 3 * (size_t)o.count + o.needed + 1,
                             sizeof *o.guards);
    builder->edges.failed |= !o.guards;
    if (o.guards)
        members_add(&o, from, o.guards + o.count);
    allocator_free(builder->edges.allocator, o.guards);
}
