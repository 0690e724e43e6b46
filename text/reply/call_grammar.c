/* One call is a rule. The tools' names form a trie, and each name leads to the rest of that tool's
 * call. */
#include "text/reply/call_grammar.h"

#include <string.h>

#include "text/chat/request_text.h"
#include "text/reply/argument_grammar.h"

enum {
    MAX_ID_BYTES = 40,
};

struct strict_tool {
    size_t index;
    uint32_t node; /* where its call goes on after its name */
};

struct writer {
    struct call_grammar *calls;
    const struct markup_rules *rules;
    struct grammar_builder *builder;
    const struct call_format *format;
    uint32_t id;                     /* the rule for an id that the model makes up */
    uint32_t any_rest;               /* the node after the name of a tool with no schema, or 0 */
    struct json_rules json;          /* for arguments that are JSON */
    struct argument_rules arguments; /* for any others */
    struct error *error;
};

static bool has_json_arguments(const struct call_format *format)
{
    return format->layout == CALL_OBJECT || format->layout == CALL_NAMED;
}

static uint32_t id_rule(struct grammar_builder *builder)
{
    uint32_t rule = builder_node(builder);
    uint32_t inside = builder_then_counter(builder, rule, 0, MAX_ID_BYTES);
    uint32_t counted = builder_then(builder, inside, EDGE_COUNT, 0);
    uint32_t taken = builder_node(builder);
    for (const char *range = "09AZaz"; *range; range += 2)
        builder_bytes(builder, counted, taken, (uint8_t)range[0], (uint8_t)range[1]);
    builder_skip(builder, taken, inside);
    builder_skip(builder, taken, GRAMMAR_END);
    return rule;
}

/* ---- Around the name ---- */

static uint32_t then_id_member(const struct writer *w, uint32_t from, const char *key)
{
    uint32_t node = builder_then_text(w->builder, json_then_key(&w->rules->json, from, key), "\"");
    return builder_then_text(w->builder, builder_then_call(w->builder, node, w->id), "\"");
}

static uint32_t then_before_name(const struct writer *w, uint32_t from)
{
    const struct json_rules *json = &w->rules->json;
    if (w->format->layout != CALL_OBJECT)
        return from;
    uint32_t opened = json_then_sign(json, from, "{");
    uint32_t key = builder_then(w->builder, opened, EDGE_SKIP, 0);
    if (w->format->id_key)
        builder_skip(w->builder,
                     json_then_sign(json, then_id_member(w, opened, w->format->id_key), ","), key);
    if (!w->format->start) { /* Llama 3 often starts as the tools' definitions do. */
        uint32_t typed =
            builder_then_text(w->builder, json_then_key(json, opened, "type"), "\"function\"");
        builder_skip(w->builder, json_then_sign(json, typed, ","), key);
    }
    return json_then_key(json, key, w->format->name_key);
}

/* In a format with no `start`, only a tool's name tells a call from free text. */
static uint32_t then_name(const struct writer *w, uint32_t from, const char *name)
{
    uint32_t named = w->format->layout == CALL_OBJECT
                         ? json_then_string(&w->rules->json, from, name, strlen(name))
                         : builder_then_shared_text(w->builder, from, name);
    if (!w->format->start)
        builder_commit(w->builder, named);
    return named;
}

/* In a header, the channel may follow the name, and the type of the content is optional. */
static uint32_t then_header_end(const struct writer *w, uint32_t from)
{
    const char *const *markers = w->rules->markup->markers;
    uint32_t channel = markup_then_text(w->rules, from, markers[MARKER_THINK]);
    channel = builder_then_text(w->builder, channel, "commentary");
    builder_skip(w->builder, from, channel);
    uint32_t marked = markup_then_text(w->rules, channel, CONTENT_TYPE_MARKER);
    builder_skip(w->builder, channel, marked);
    uint32_t typed = builder_then_text(w->builder, marked, " json");
    builder_skip(w->builder, channel, typed);
    uint32_t end = markup_then_text(w->rules, typed, markers[MARKER_HEADER_END]);
    builder_skip(w->builder, markup_then_text(w->rules, channel, w->format->name_end), end);
    return end;
}

static uint32_t then_name_end(const struct writer *w, uint32_t from)
{
    if (w->rules->markup->markers[MARKER_HEADER])
        return then_header_end(w, from);
    if (w->format->id_start) {
        uint32_t id = markup_then_text(w->rules, from, w->format->id_start);
        id = builder_then_call(w->builder, id, w->id);
        builder_skip(w->builder, from, id);
        from = id;
    }
    return markup_then_text(w->rules, from, w->format->name_end);
}

/* ---- The rest of a call ---- */

/* Mistral's models write an id after the arguments. */
static void object_rest_add(const struct writer *w, uint32_t from, uint32_t arguments)
{
    const struct json_rules *json = &w->rules->json;
    uint32_t node = json_then_key(json, json_then_sign(json, from, ","), w->format->arguments_key);
    node = builder_then_value(w->builder, node, arguments);
    uint32_t last = then_id_member(w, json_then_sign(json, node, ","), "id");
    builder_skip(w->builder, node, last);
    builder_bytes(w->builder, json_then_space(json, last), GRAMMAR_END, '}', '}');
}

/* Adds all that follows the name. */
static bool rest_add(struct writer *w, uint32_t from, struct schema_target target)
{
    const struct json_rules *json = &w->rules->json;
    if (!has_json_arguments(w->format))
        return arguments_add(&w->arguments, then_name_end(w, from), target, w->error);
    uint32_t arguments;
    if (!schema_compile_target(&w->json, target, &arguments, w->error))
        return false;
    if (w->format->layout == CALL_OBJECT) {
        object_rest_add(w, from, arguments);
        return true;
    }
    uint32_t before = json_then_space(json, then_name_end(w, from));
    builder_skip(w->builder, builder_then_value(w->builder, before, arguments), GRAMMAR_END);
    return true;
}

/* A strict tool without parameters takes no arguments. */
static bool strict_rest_add(struct writer *w, uint32_t from, const json_t *parameters, size_t index)
{
    buffer_append(&w->calls->strict_tools, &(struct strict_tool){index, from},
                  sizeof(struct strict_tool));
    json_t *schema = parameters && !json_is_null(parameters)
                         ? json_incref((json_t *)parameters)
                         : json_pack("{sb}", "additionalProperties", false);
    if (!schema || w->calls->strict_tools.failed) {
        json_decref(schema);
        return error_no_memory(w->error);
    }
    bool is_added =
        rest_add(w, from, (struct schema_target){schema, SCHEMA_EXACT, .kinds = KIND_OBJECT});
    json_decref(schema);
    return is_added ||
           (w->error->status != TROUPE_NO_MEMORY && error_wrap(w->error, "tools[%zu]", index));
}

static bool tool_add(struct writer *w, uint32_t names, size_t index)
{
    const json_t *function = tool_function(w->calls->tools, index);
    const json_t *parameters = json_object_get(function, "parameters");
    uint32_t named = then_name(w, names, tool_name(w->calls->tools, index));
    if (tool_is_strict(w->calls->tools, index))
        return strict_rest_add(w, builder_then(w->builder, named, EDGE_SKIP, 0), parameters, index);
    struct schema_target target = {.mode = SCHEMA_LENIENT, .kinds = KIND_OBJECT};
    if (json_object_size(parameters) > 0 && !w->calls->holds_only_strict) {
        target.root = parameters;
        return rest_add(w, named, target);
    }
    if (!w->any_rest && !rest_add(w, w->any_rest = builder_node(w->builder), target))
        return false;
    builder_skip(w->builder, named, w->any_rest);
    return true;
}

/* The style lists the tools that may be called in the same order as the request. */
static bool call_add(struct writer *w, uint32_t rule)
{
    const struct reply_style *style = w->calls->style;
    uint32_t names = then_before_name(w, rule);
    for (size_t i = 0, next = 0; next < style->tool_count && !builder_has_failed(w->builder); i++) {
        if (strcmp(tool_name(w->calls->tools, i), style->tool_names[next]) != 0)
            continue;
        next++;
        if (!tool_add(w, names, i))
            return false;
    }
    return true;
}

/* ---- All the calls ---- */

/* A text before, between or after the calls. Whitespace is welcome next to JSON. */
static uint32_t then_gap(const struct writer *w, uint32_t from, const char *text)
{
    size_t size = strlen(text);
    bool is_object = w->format->layout == CALL_OBJECT;
    if (is_object && strspn(text, MARKUP_SPACE) == 0)
        from = json_then_space(&w->rules->json, from);
    from = markup_then_text(w->rules, from, text);
    bool ends_bare = size > 0 && !strchr(MARKUP_SPACE, text[size - 1]);
    return is_object && ends_bare ? json_then_space(&w->rules->json, from) : from;
}

bool call_grammar_compile(struct call_grammar *calls, const struct markup_rules *rules,
                          struct error *error)
{
    struct grammar_builder *builder = rules->builder;
    const struct call_format *format = rules->markup->calls;
    struct writer w = {calls, rules, builder, format, id_rule(builder), .error = error};
    uint32_t call = builder_node(builder);
    calls->rule = builder_node(builder);
    uint32_t before = builder_node(builder);
    builder_skip(builder, then_gap(&w, calls->rule, format->before_first), before);
    uint32_t after = builder_then_call(builder, before, call);
    builder_skip(builder, then_gap(&w, after, format->after_last), GRAMMAR_END);
    if (!calls->style->is_single_call)
        builder_skip(builder, then_gap(&w, after, format->between), before);
    /* Models often leave line ends unescaped, and the parser escapes them. */
    struct json_dialect dialect = {.has_raw_line_ends = !calls->style->keeps_markup};
    if (has_json_arguments(format))
        w.json = json_rules_make_dialect(builder, dialect);
    else
        argument_rules_init(&w.arguments, rules);
    bool is_added = call_add(&w, call);
    argument_rules_free(&w.arguments);
    return is_added;
}

void call_grammar_forbid_late_names(const struct call_grammar *calls,
                                    const struct markup_rules *rules, uint32_t from)
{
    struct grammar_builder *builder = rules->builder;
    const struct call_format *format = rules->markup->calls;
    const struct strict_tool *tools = (const struct strict_tool *)calls->strict_tools.bytes;
    size_t count = calls->strict_tools.size / sizeof *tools;
    if (count == 0 || format->layout != CALL_OBJECT)
        return;
    uint32_t node = markup_then_any_text(rules, builder_then_text(builder, from, "{"));
    node = json_then_string(&rules->json, node, format->name_key, strlen(format->name_key));
    node =
        markup_then_blank(rules, builder_then_text(builder, markup_then_blank(rules, node), ":"));
    for (size_t i = 0; i < count; i++) {
        const char *name = tool_name(calls->tools, tools[i].index);
        builder_forbid(builder, json_then_string(&rules->json, node, name, strlen(name)));
    }
}

bool call_grammar_check(const struct call_grammar *calls, const struct grammar *grammar,
                        struct error *error)
{
    const struct strict_tool *tools = (const struct strict_tool *)calls->strict_tools.bytes;
    for (size_t i = 0; i < calls->strict_tools.size / sizeof *tools; i++) {
        if (!grammar_has_edges(grammar, tools[i].node))
            return error_set(error, TROUPE_INVALID,
                             "tools[%zu]: no object can satisfy its parameters", tools[i].index);
    }
    return true;
}

void call_grammar_free(struct call_grammar *calls)
{
    buffer_free(&calls->strict_tools);
}
