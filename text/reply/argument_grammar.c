/* Arguments come in any order, since some templates sort them. A flag records that one has
 * appeared. Another may start only while one is left, so there is no dead end. Unlisted arguments
 * come only after the required ones, so that a model cannot put those off for ever. */
#include "text/reply/argument_grammar.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/reply/calls/argument_reader.h"
#include "text/reply/reply_style.h"
#include "text/reply/unlisted_keys.h"

/* No listed key has a control character, so this name gets the schema of unlisted properties. */
#define UNLISTED_NAME "\x01"

enum {
    MAX_LISTED = 4096, /* each is an item of the state before a key */
};

static const struct schema_properties any_properties = {.other_kinds = KIND_ANY};

struct writer {
    const struct argument_rules *rules;
    const struct markup_rules *markup;
    struct grammar_builder *builder;
    const struct call_format *format;
    struct schema_target target;
    uint32_t key;      /* the node before a key */
    uint32_t valued;   /* the node after a value */
    uint32_t more;     /* the node before a separator */
    uint32_t complete; /* reached from `valued` if the required arguments so far have appeared */
    uint32_t unlisted_key; /* reached from `key` likewise */
    struct error *error;
};

static size_t size_without_last_space(const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && strchr(MARKUP_SPACE, text[size - 1]))
        size--;
    return size;
}

/* A copy of the text without its outer whitespace. It is "" if memory ran out. */
static const char *text_trim(struct argument_rules *rules, const char *text)
{
    text += strspn(text, MARKUP_SPACE);
    const char *copy = arena_copy(&rules->arena, text, size_without_last_space(text));
    rules->markup->builder->edges.failed |= !copy;
    return copy ? copy : "";
}

static uint32_t spelling_rule(const struct markup_rules *markup, const char *text)
{
    uint32_t rule = builder_node(markup->builder);
    builder_skip(markup->builder, markup_then_any_spelling(markup, rule, text), GRAMMAR_END);
    return rule;
}

static void string_end_rules_make(struct argument_rules *rules, const char *end)
{
    struct grammar_builder *builder = rules->markup->builder;
    rules->string_end = text_trim(rules, end);
    rules->after_string_end = end + size_without_last_space(end);
    uint32_t bare = spelling_rule(rules->markup, rules->string_end);
    rules->string_end_rule = builder_node(builder);
    builder_skip(
        builder,
        builder_then_bytes(builder, rules->string_end_rule, end, strspn(end, MARKUP_SPACE)), bare);
    rules->lenient_end_rule = builder_node(builder);
    builder_skip(builder, rules->lenient_end_rule, rules->string_end_rule);
    builder_skip(builder, rules->lenient_end_rule, bare);
    rules->cdata_end_rule = builder_node(builder);
    builder_skip(builder, builder_then_text(builder, rules->cdata_end_rule, CDATA_END),
                 rules->lenient_end_rule);
}

/* In Python's layout, a quote ends a raw string only before a comma or a closing parenthesis. After
 * any other quote, a tool that is not strict may go on with any text. */
static void inner_quotes_add(const struct argument_rules *rules, uint8_t quote)
{
    struct grammar_builder *builder = rules->markup->builder;
    uint32_t quoted = builder_then_text(builder, rules->lenient_end_rule, rules->string_end);
    uint32_t text = builder_node(builder);
    builder_skip(builder, quoted, GRAMMAR_END);
    builder_bytes(builder, quoted, quoted, quote, quote);
    builder_bytes(builder, text, quoted, quote, quote);
    builder_bytes(builder, text, text, ')', ')');
    builder_bytes(builder, text, text, ',', ',');
    const uint8_t others[][2] = {{1, quote - 1},
                                 {quote + 1, ')' - 1},
                                 {')' + 1, ',' - 1},
                                 {',' + 1, GRAMMAR_CONTROL_TOKEN - 1},
                                 {GRAMMAR_OTHER_TOKEN + 1, GRAMMAR_FIRST_MARKER - 1}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        builder_bytes(builder, quoted, text, others[i][0], others[i][1]);
        builder_bytes(builder, text, text, others[i][0], others[i][1]);
    }
}

void argument_rules_init(struct argument_rules *rules, const struct markup_rules *markup)
{
    const struct call_format *format = markup->markup->calls;
    *rules = (struct argument_rules){markup, .arena.allocator = markup->builder->edges.allocator};
    rules->key_end = text_trim(rules, format->key_end);
    struct json_dialect dialect = {.has_python_constants = true,
                                   .has_single_quotes = format->layout != CALL_QUOTED};
    if (format->layout == CALL_QUOTED) {
        dialect.quote = format->quote;
        dialect.quote_rule = spelling_rule(markup, format->quote);
    } else if (format->layout == CALL_TAGGED) {
        string_end_rules_make(rules, format->value_end);
    } else if (format->quote) {
        string_end_rules_make(rules, format->quote);
        inner_quotes_add(rules, (uint8_t)format->quote[0]);
    }
    rules->values = json_rules_make_dialect(markup->builder, dialect);
}

void argument_rules_free(struct argument_rules *rules)
{
    arena_free(&rules->arena);
}

/* ---- Values ---- */

/* Whitespace between the opening and the string is exact, since any other would be in the string.
 */
static uint32_t then_string_start(const struct writer *w, uint32_t from)
{
    const struct call_format *format = w->format;
    if (format->layout == CALL_PYTHON)
        return builder_then_text(w->builder, markup_then_text(w->markup, from, format->key_end),
                                 format->quote);
    size_t size = size_without_last_space(format->string_start);
    return builder_then_text(w->builder,
                             markup_then_bytes(w->markup, from, format->string_start, size),
                             format->string_start + size);
}

static bool raw_string_add(const struct writer *w, uint32_t from, struct schema_target target)
{
    const struct argument_rules *rules = w->rules;
    target.kinds = KIND_STRING;
    target.raw_end = rules->string_end;
    target.raw_end_rule =
        target.mode == SCHEMA_EXACT ? rules->string_end_rule : rules->lenient_end_rule;
    uint32_t opened = then_string_start(w, from);
    uint32_t closed = builder_node(w->builder);
    for (int is_cdata = 0; is_cdata <= w->format->has_cdata; is_cdata++) {
        uint32_t rule;
        if (is_cdata) {
            opened = builder_then_text(w->builder, opened, CDATA_START);
            builder_commit(w->builder, opened);
            target.raw_end_rule = rules->cdata_end_rule;
        }
        if (!schema_compile_target(&rules->values, target, &rule, w->error))
            return false;
        builder_skip(w->builder, builder_then_value(w->builder, opened, rule), closed);
    }
    builder_skip(w->builder, markup_then_text(w->markup, closed, rules->after_string_end),
                 GRAMMAR_END);
    return true;
}

static bool literal_value_add(const struct writer *w, uint32_t from, struct schema_target target)
{
    uint32_t rule;
    if (!schema_compile_target(&w->rules->values, target, &rule, w->error))
        return false;
    uint32_t node = markup_then_text(w->markup, from, w->format->key_end);
    node = markup_then_text(w->markup, builder_then_value(w->builder, node, rule),
                            w->format->value_end);
    builder_skip(w->builder, node, GRAMMAR_END);
    return true;
}

static bool takes_raw_string(const struct writer *w, unsigned kinds)
{
    return w->rules->string_end && kinds & KIND_STRING &&
           !(w->target.mode == SCHEMA_EXACT && strict_string_needs_quotes(w->format, kinds));
}

/* Makes a rule for all that follows a key. */
static bool value_compile(const struct writer *w, const char *name, unsigned kinds, uint32_t *rule)
{
    struct schema_target target = w->target;
    target.property = name;
    *rule = builder_node(w->builder);
    bool is_raw = takes_raw_string(w, kinds);
    target.kinds = is_raw ? kinds & ~KIND_STRING : kinds;
    return (!is_raw || raw_string_add(w, *rule, target)) &&
           (!target.kinds || literal_value_add(w, *rule, target));
}

/* ---- Keys ---- */

/* A key has no escapes, and the parser drops the whitespace around it. */
static bool key_is_writable(const struct writer *w, const char *name)
{
    for (const char *at = name; *at; at++) {
        if ((uint8_t)*at < ' ')
            return false;
    }
    return *name && *name != ' ' && name[strlen(name) - 1] != ' ' &&
           !strstr(name, w->rules->key_end) && argument_key_fits(w->format, name);
}

/* The test is dropped if no value fits the argument, as is any edge that names the value's rule. */
static uint32_t then_flag_test(const struct writer *w, uint32_t from, uint32_t flag, uint32_t value)
{
    uint32_t to = builder_node(w->builder);
    builder_edge(w->builder, (struct grammar_edge){from, to, value, flag, .kind = EDGE_IF_FLAG});
    return to;
}

static bool listed_add(struct writer *w, const struct schema_property *property, uint32_t flag)
{
    struct grammar_builder *builder = w->builder;
    bool is_exact = w->target.mode == SCHEMA_EXACT;
    if (!key_is_writable(w, property->name))
        return !is_exact ||
               error_set(w->error, TROUPE_UNSUPPORTED,
                         "at \"#/properties\": this model's format of calls cannot write "
                         "the name \"%.80s\". Rename it, or leave out \"strict\"",
                         property->name);
    uint32_t value;
    bool must_take_any = property->is_required && !is_exact && !property->kinds;
    if (!value_compile(w, property->name, must_take_any ? KIND_ANY : property->kinds, &value))
        return false;
    uint32_t node = builder_then(builder, w->key, EDGE_UNLESS_FLAG, flag);
    node = builder_then(builder, builder_then_text(builder, node, property->name), EDGE_SET_FLAG,
                        flag);
    builder_call(builder, node, w->valued, value);
    builder_edge(builder,
                 (struct grammar_edge){w->valued, w->more, value, flag, .kind = EDGE_UNLESS_FLAG});
    if (property->is_required) {
        w->complete = then_flag_test(w, w->complete, flag, value);
        w->unlisted_key = then_flag_test(w, w->unlisted_key, flag, value);
    }
    return true;
}

static bool unlisted_add(const struct writer *w, const struct schema_properties *properties)
{
    uint32_t value;
    if (!value_compile(w, UNLISTED_NAME, properties->other_kinds, &value))
        return false;
    builder_call(w->builder, unlisted_key_add(w->builder, w->unlisted_key, properties), w->valued,
                 value);
    builder_edge(w->builder, (struct grammar_edge){w->valued, w->more, value, .kind = EDGE_SKIP});
    return true;
}

static bool properties_add(struct writer *w, uint32_t from,
                           const struct schema_properties *properties)
{
    struct grammar_builder *builder = w->builder;
    /* Compiling the whole schema finds any cause that is not particular to this format. */
    if (w->target.mode == SCHEMA_EXACT && !properties->is_complete)
        return schema_compile_target(&w->rules->values, w->target, &(uint32_t){0}, w->error) &&
               error_set(w->error, TROUPE_UNSUPPORTED,
                         "at \"#\": this model writes a call's arguments one by one, so a rule "
                         "that relates them cannot be enforced. Move them into one argument, or "
                         "leave out \"strict\"");
    if (properties->count > MAX_LISTED && w->target.mode == SCHEMA_EXACT)
        return error_set(w->error, TROUPE_UNSUPPORTED,
                         "at \"#/properties\": this model's format of calls allows at most %d. "
                         "Make the schema smaller, or leave out \"strict\"",
                         MAX_LISTED);
    if (properties->count > MAX_LISTED) {
        w->target.root = NULL;
        properties = &any_properties;
    }
    uint32_t before = builder_then(builder, from, EDGE_SKIP, 0);
    w->unlisted_key = w->key = markup_then_text(w->markup, before, w->format->key_start);
    w->complete = w->valued = builder_node(builder);
    w->more = builder_node(builder);
    builder_skip(builder, markup_then_text(w->markup, w->more, w->format->separator), before);
    for (uint32_t i = 0; i < properties->count && !builder_has_failed(builder); i++) {
        if (!listed_add(w, &properties->list[i], i))
            return false;
    }
    builder_skip(builder, w->complete, GRAMMAR_END);
    if (w->complete == w->valued)
        builder_skip(builder, from, GRAMMAR_END);
    return !properties->other_kinds || unlisted_add(w, properties);
}

bool arguments_add(const struct argument_rules *rules, uint32_t from, struct schema_target target,
                   struct error *error)
{
    const struct markup_rules *markup = rules->markup;
    struct writer w = {rules,  markup,        markup->builder, markup->markup->calls,
                       target, .error = error};
    struct arena arena = {.allocator = rules->arena.allocator};
    struct schema_properties properties;
    bool is_added = schema_properties_list(target.root, &arena, &properties)
                        ? properties_add(&w, from, &properties)
                        : error_no_memory(error);
    arena_free(&arena);
    return is_added;
}
