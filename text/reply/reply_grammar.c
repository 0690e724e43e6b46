/* Builds a reply's grammar from the request's schema, choices and tools.
 * Always: a marker that reply_parser.c would see in the text is one that the grammar sees too,
 * whether it came as one token or in pieces. */
#include "text/reply/reply_grammar.h"

#include <string.h>

#include "text/chat/request_text.h"
#include "text/grammar/schema/schema.h"

struct reply_constraints {
    const struct reply_style *style;
    const troupe_request *request;
    json_t *tools;  /* or NULL */
    json_t *schema; /* or NULL */
};

struct writer {
    const struct reply_constraints *constraints;
    const struct reply_markup *markup;
    struct grammar_builder builder;
    struct json_rules json;
    uint32_t any_object; /* the rule for any object, or 0 until it is needed */
    struct error *error;
};

static bool is_strict(const json_t *tools, size_t index)
{
    return json_is_true(json_object_get(tool_function(tools, index), "strict"));
}

static uint32_t then_marker(struct writer *w, uint32_t from, enum marker marker)
{
    const char *text = w->markup->markers[marker];
    char symbol = (char)(GRAMMAR_FIRST_MARKER + marker);
    return w->markup->tokens[marker] >= 0 ? builder_then_bytes(&w->builder, from, &symbol, 1)
                                          : builder_then_text(&w->builder, from, text ? text : "");
}

/* Matches any text up to and including the first occurrence of a marker. Node n means that the
 * marker's first n bytes have been seen. */
static uint32_t then_text_through(struct writer *w, uint32_t from, enum marker marker, bool may_end)
{
    const char *text = w->markup->markers[marker];
    uint32_t size = (uint32_t)strlen(text);
    uint32_t first = builder_node(&w->builder);
    for (uint32_t i = 0; i < size; i++)
        builder_node(&w->builder);
    builder_skip(&w->builder, from, first);
    for (uint32_t seen = 0; seen < size; seen++) {
        uint32_t targets[UINT8_MAX + 1] = {0};
        targets[(uint8_t)text[0]] = 1;
        targets[(uint8_t)text[seen]] = seen + 1;
        targets[GRAMMAR_FIRST_MARKER + marker] = size;
        for (int low = 0, high = 0; high <= UINT8_MAX; high++) {
            if (high < UINT8_MAX && targets[high + 1] == targets[low])
                continue;
            builder_bytes(&w->builder, first + seen, first + targets[low], (uint8_t)low,
                          (uint8_t)high);
            low = high + 1;
        }
        if (may_end)
            builder_skip(&w->builder, first + seen, GRAMMAR_END);
    }
    return first + size;
}

/* MARKER_THINK and a label, and the end of the header if the model has headers. */
static uint32_t then_channel(struct writer *w, uint32_t from, const char *label)
{
    uint32_t named = builder_then_text(&w->builder, then_marker(w, from, MARKER_THINK), label);
    return then_marker(w, named, MARKER_HEADER_END);
}

/* The answer needs a header of its own, even if no reasoning comes before it. */
static uint32_t then_answer_header(struct writer *w, uint32_t start, uint32_t reasoned)
{
    uint32_t header = builder_node(&w->builder);
    uint32_t marked = then_marker(w, reasoned, MARKER_HEADER);
    builder_skip(&w->builder, builder_then_text(&w->builder, marked, "assistant"), header);
    if (w->constraints->style->reasoning == REASONING_POSSIBLE)
        builder_skip(&w->builder, start, header);
    return then_channel(w, header, ANSWER_CHANNEL);
}

static uint32_t then_reasoning(struct writer *w, uint32_t start)
{
    enum reasoning reasoning = w->constraints->style->reasoning;
    if (reasoning == REASONING_NONE)
        return start;
    uint32_t opened =
        reasoning == REASONING_OPEN ? start : then_channel(w, start, w->markup->think_label);
    uint32_t node = then_text_through(w, opened, MARKER_THINK_END, false);
    if (w->markup->markers[MARKER_HEADER])
        return then_answer_header(w, start, node);
    uint32_t answer = builder_node(&w->builder);
    for (int lines = 0; lines <= 2; lines++) {
        builder_skip(&w->builder, node, answer);
        node = builder_then_text(&w->builder, node, "\n");
    }
    if (reasoning == REASONING_POSSIBLE)
        builder_skip(&w->builder, start, answer);
    return answer;
}

/* ---- Tool calls ---- */

/* Compiles any object if `is_open`, and otherwise only the empty object. */
static bool plain_object_compile(struct writer *w, bool is_open, uint32_t *rule)
{
    json_t *schema = json_pack("{sb}", "additionalProperties", is_open);
    bool is_compiled =
        schema ? schema_compile(&w->json, schema, rule, w->error) : error_no_memory(w->error);
    json_decref(schema);
    return is_compiled;
}

/* Unless a call is forced, only a strict tool must follow its parameters. A tool without parameters
 * takes any arguments, or none if it is strict. */
static bool arguments_compile(struct writer *w, size_t index, uint32_t *rule)
{
    const json_t *tools = w->constraints->tools;
    const json_t *parameters = json_object_get(tool_function(tools, index), "parameters");
    bool is_held = request_forces_call(w->constraints->request) || is_strict(tools, index);
    if (is_held && json_object_size(parameters) > 0)
        return schema_compile(&w->json, parameters, rule, w->error) ||
               error_wrap(w->error, "tools[%zu]", index);
    if (is_strict(tools, index) && !json_is_object(parameters))
        return plain_object_compile(w, false, rule);
    if (!w->any_object && !plain_object_compile(w, true, &w->any_object))
        return false;
    *rule = w->any_object;
    return true;
}

static bool call_compile(struct writer *w, uint32_t *rule)
{
    struct grammar_builder *builder = &w->builder;
    const json_t *tools = w->constraints->tools;
    const char *wanted = w->constraints->request->tool_name;
    *rule = builder_node(builder);
    uint32_t named = json_then_key(&w->json, json_then_sign(&w->json, *rule, "{"), "name");
    for (size_t i = 0; i < json_array_size(tools) && !builder_has_failed(builder); i++) {
        uint32_t arguments;
        if (wanted && strcmp(wanted, w->constraints->style->tool_names[i]) != 0)
            continue;
        if (!arguments_compile(w, i, &arguments))
            return false;
        const json_t *name = json_object_get(tool_function(tools, i), "name");
        uint32_t node =
            json_then_string(&w->json, named, json_string_value(name), json_string_length(name));
        node = json_then_sign(&w->json, node, ",");
        node = json_then_key(&w->json, node, w->markup->calls->arguments_key);
        builder_bytes(builder,
                      json_then_space(&w->json, builder_then_value(builder, node, arguments)),
                      GRAMMAR_END, '}', '}');
    }
    return true;
}

/* Adds the calls, from `marked`, which is just after the first marker, to `rest`. */
static bool calls_add(struct writer *w, uint32_t marked, uint32_t rest)
{
    struct grammar_builder *builder = &w->builder;
    const struct call_format *format = w->markup->calls;
    uint32_t call;
    if (!call_compile(w, &call))
        return false;
    uint32_t before = format->start ? json_then_space(&w->json, marked) : marked;
    if (format->is_list)
        before = json_then_sign(&w->json, before, "[");
    uint32_t after = builder_then_call(builder, before, call);
    uint32_t end = after;
    if (format->start)
        end = json_then_space(&w->json, after);
    end = format->is_list ? builder_then_text(builder, end, "]")
                          : then_marker(w, end, MARKER_CALL_END);
    builder_skip(builder, end, rest);
    if (w->constraints->style->is_single_call)
        return true;
    uint32_t again = format->is_list ? builder_then_text(builder, after, ",")
                                     : then_marker(w, json_then_space(&w->json, end), MARKER_CALL);
    builder_skip(builder, json_then_space(&w->json, again), before);
    return true;
}

/* Adds text that does not start with a brace, and so cannot be mistaken for a call with no
 * marker. */
static void text_without_brace_add(struct writer *w, uint32_t from)
{
    struct grammar_builder *builder = &w->builder;
    uint32_t text = builder_node(builder);
    builder_bytes(builder, from, text, ' ' + 1, '{' - 1);
    builder_bytes(builder, from, text, '{' + 1, UINT8_MAX);
    builder_bytes(builder, text, text, 0, UINT8_MAX);
    builder_skip(builder, text, GRAMMAR_END);
}

/* ---- The whole reply ---- */

static void choices_add(struct writer *w, uint32_t from)
{
    const troupe_request *request = w->constraints->request;
    struct grammar_builder *builder = &w->builder;
    /* Indexed by whether the choice starts with a space. If decoding strips a first space, such a
     * choice needs an extra one. */
    uint32_t starts[] = {builder_node(builder), 0};
    starts[true] = builder_node(builder);
    uint32_t spaced =
        w->constraints->style->strips_space ? builder_then_text(builder, from, " ") : from;
    builder_skip(builder, from, starts[false]);
    builder_skip(builder, spaced, starts[false]);
    builder_skip(builder, spaced, starts[true]);
    for (size_t i = 0; i < request->one_of_count && !builder_has_failed(builder); i++) {
        const char *text = request->one_of[i];
        builder_skip(builder, builder_then_shared_text(builder, starts[text[0] == ' '], text),
                     GRAMMAR_END);
    }
}

static bool answer_add(struct writer *w, uint32_t from, const char **field)
{
    const struct reply_constraints *constraints = w->constraints;
    const troupe_request *request = constraints->request;
    uint32_t spaced = json_then_space(&w->json, from);
    bool has_form = constraints->schema || request->one_of;
    if (constraints->style->tool_names) {
        *field = "tools_json";
        uint32_t marked = then_marker(w, spaced, MARKER_CALL);
        bool allows_text = !request_forces_call(request) && !has_form;
        if (allows_text && w->markup->calls->start)
            builder_skip(&w->builder, then_text_through(w, from, MARKER_CALL, true), marked);
        else if (allows_text)
            text_without_brace_add(w, spaced);
        bool may_resume =
            allows_text && w->markup->calls->start && !constraints->style->is_single_call;
        if (!calls_add(w, marked, may_resume ? from : GRAMMAR_END))
            return false;
    }
    if (request_forces_call(request) || !has_form)
        return true;
    *field = constraints->schema ? "json_schema" : "one_of";
    uint32_t rule;
    if (!constraints->schema)
        choices_add(w, from);
    else if (schema_compile(&w->json, constraints->schema, &rule, w->error))
        builder_call(&w->builder, spaced, GRAMMAR_END, rule);
    else
        return false;
    return true;
}

bool reply_grammar_is_needed(const struct reply_style *style, const troupe_request *request,
                             const json_t *tools)
{
    bool is_any_strict = false;
    for (size_t i = 0; i < style->tool_count; i++)
        is_any_strict |= is_strict(tools, i);
    return request->json_schema || request->one_of || request_forces_call(request) || is_any_strict;
}

static const struct grammar *constraints_compile(const struct reply_constraints *constraints,
                                                 uint32_t max_edges, bool *is_too_large,
                                                 struct arena *arena, struct error *error)
{
    struct writer w = {constraints, constraints->style->markup,
                       builder_empty(arena->allocator, max_edges), .error = error};
    w.json = json_rules_make(&w.builder);
    uint32_t start = builder_node(&w.builder);
    const char *field = NULL;
    const struct grammar *grammar = NULL;
    if (answer_add(&w, then_reasoning(&w, start), &field))
        grammar = builder_finish(&w.builder, start, arena, error);
    *is_too_large = w.builder.is_too_large;
    builder_free(&w.builder);
    if (!grammar && error->status != TROUPE_NO_MEMORY) {
        error_prepend(error, "the output's schema");
        error->field = field;
    }
    return grammar;
}

const struct grammar *reply_grammar_try(const struct reply_style *style,
                                        const troupe_request *request, uint32_t max_edges,
                                        bool *is_too_large, struct arena *arena,
                                        struct error *error)
{
    *is_too_large = false;
    struct reply_constraints constraints = {style, .request = request};
    const struct grammar *grammar = NULL;
    if (request_json_read(&constraints.tools, request->tools_json, "tools_json", error) &&
        request_json_read(&constraints.schema, request->json_schema, "json_schema", error))
        grammar = constraints_compile(&constraints, max_edges, is_too_large, arena, error);
    json_decref(constraints.tools);
    json_decref(constraints.schema);
    return grammar;
}

const struct grammar *reply_grammar_make(const struct reply_style *style,
                                         const troupe_request *request, uint32_t max_edges,
                                         struct arena *arena, struct error *error)
{
    return reply_grammar_try(style, request, max_edges, &(bool){false}, arena, error);
}
