/* Always: a marker that reply_reader.c would see in the text is one that the grammar sees too,
 * whether it came as one token or in pieces. */
#include "text/reply_grammar.h"

#include <string.h>

#include "text/grammar/schema.h"

struct writer {
    const struct reply_demands *demands;
    const struct dialect *dialect;
    struct draft draft;
    struct json_rules json;
    struct error *error;
};

static bool is_forced(const troupe_request *request)
{
    return request->tool_choice == TROUPE_TOOLS_REQUIRED || request->tool_name;
}

static bool is_strict(const json_t *tools, size_t index)
{
    return json_is_true(json_object_get(tool_function(tools, index), "strict"));
}

static uint32_t then_space(struct writer *w, uint32_t from)
{
    return draft_then_maybe(&w->draft, from, w->json.space);
}

static uint32_t then_marker(struct writer *w, uint32_t from, enum marker marker)
{
    const char *text = w->dialect->markers[marker];
    char symbol = (char)(GRAMMAR_FIRST_MARKER + marker);
    return w->dialect->tokens[marker] >= 0 ? draft_then_bytes(&w->draft, from, &symbol, 1)
                                           : draft_then_text(&w->draft, from, text ? text : "");
}

/* Any text up to the first of a marker, and that. A node is how much of the marker has been seen.
 */
static uint32_t then_text_through(struct writer *w, uint32_t from, enum marker marker, bool may_end)
{
    const char *text = w->dialect->markers[marker];
    uint32_t size = (uint32_t)strlen(text);
    uint32_t first = draft_node(&w->draft);
    for (uint32_t i = 0; i < size; i++)
        draft_node(&w->draft);
    draft_skip(&w->draft, from, first);
    for (uint32_t seen = 0; seen < size; seen++) {
        uint32_t targets[UINT8_MAX + 1] = {0};
        targets[(uint8_t)text[0]] = 1;
        targets[(uint8_t)text[seen]] = seen + 1;
        targets[GRAMMAR_FIRST_MARKER + marker] = size;
        for (int low = 0, high = 0; high <= UINT8_MAX; high++) {
            if (high < UINT8_MAX && targets[high + 1] == targets[low])
                continue;
            draft_bytes(&w->draft, first + seen, first + targets[low], (uint8_t)low, (uint8_t)high);
            low = high + 1;
        }
        if (may_end)
            draft_skip(&w->draft, first + seen, GRAMMAR_END);
    }
    return first + size;
}

static uint32_t then_reasoning(struct writer *w, uint32_t start)
{
    enum reasoning reasoning = w->demands->style->reasoning;
    if (reasoning == REASONING_NONE)
        return start;
    uint32_t opened = reasoning == REASONING_OPEN ? start : then_marker(w, start, MARKER_THINK);
    uint32_t node = then_text_through(w, opened, MARKER_THINK_END, false);
    uint32_t answer = draft_node(&w->draft);
    for (int lines = 0; lines <= 2; lines++) {
        draft_skip(&w->draft, node, answer);
        node = draft_then_text(&w->draft, node, "\n");
    }
    if (reasoning == REASONING_POSSIBLE)
        draft_skip(&w->draft, start, answer);
    return answer;
}

/* ---- Tool calls ---- */

/* Unless a call is forced, only a strict tool is held to its parameters. */
static bool arguments_compile(struct writer *w, size_t index, uint32_t *rule)
{
    const json_t *tools = w->demands->tools;
    const json_t *parameters = json_object_get(tool_function(tools, index), "parameters");
    bool is_held = is_forced(w->demands->request) || is_strict(tools, index);
    if (is_held && json_object_size(parameters) > 0)
        return schema_compile(&w->json, parameters, rule, w->error) ||
               error_wrap(w->error, "tools[%zu]", index);
    json_t *object = json_pack(is_held ? "{ss s{}}" : "{ss}", "type", "object", "properties");
    bool is_compiled =
        object ? schema_compile(&w->json, object, rule, w->error) : error_no_memory(w->error);
    json_decref(object);
    return is_compiled;
}

static bool call_compile(struct writer *w, uint32_t *rule)
{
    struct draft *draft = &w->draft;
    const json_t *tools = w->demands->tools;
    const char *wanted = w->demands->request->tool_name;
    *rule = draft_node(draft);
    uint32_t named =
        json_then_key(&w->json, then_space(w, draft_then_text(draft, *rule, "{")), "name");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        uint32_t arguments;
        if (wanted && strcmp(wanted, w->demands->style->tool_names[i]) != 0)
            continue;
        if (!arguments_compile(w, i, &arguments))
            return false;
        uint32_t node =
            json_then_value(&w->json, named, json_object_get(tool_function(tools, i), "name"));
        node = then_space(w, draft_then_text(draft, node, ","));
        node = json_then_key(&w->json, node, w->dialect->calls->arguments_key);
        draft_bytes(draft, then_space(w, draft_then_call(draft, node, arguments)), GRAMMAR_END, '}',
                    '}');
    }
    return true;
}

/* From just after the first marker. */
static bool calls_add(struct writer *w, uint32_t marked)
{
    struct draft *draft = &w->draft;
    const struct call_format *format = w->dialect->calls;
    uint32_t call;
    if (!call_compile(w, &call))
        return false;
    uint32_t before = format->start ? then_space(w, marked) : marked;
    if (format->is_list)
        before = then_space(w, draft_then_text(draft, before, "["));
    uint32_t after = draft_then_call(draft, before, call);
    uint32_t end = after;
    if (format->start)
        end = then_space(w, after);
    end = format->is_list ? draft_then_text(draft, end, "]") : then_marker(w, end, MARKER_CALL_END);
    draft_skip(draft, end, GRAMMAR_END);
    if (w->demands->style->is_single_call)
        return true;
    uint32_t again = format->is_list ? draft_then_text(draft, after, ",")
                                     : then_marker(w, then_space(w, end), MARKER_CALL);
    draft_skip(draft, then_space(w, again), before);
    return true;
}

/* Text that cannot be taken for a call with no marker. */
static void text_without_brace_add(struct writer *w, uint32_t from)
{
    struct draft *draft = &w->draft;
    uint32_t text = draft_node(draft);
    draft_bytes(draft, from, text, ' ' + 1, '{' - 1);
    draft_bytes(draft, from, text, '{' + 1, UINT8_MAX);
    draft_bytes(draft, text, text, 0, UINT8_MAX);
    draft_skip(draft, text, GRAMMAR_END);
}

/* ---- The whole ---- */

static void choices_add(struct writer *w, uint32_t from)
{
    const troupe_request *request = w->demands->request;
    uint32_t spaced = w->demands->strips_space ? draft_then_text(&w->draft, from, " ") : from;
    for (size_t i = 0; i < request->one_of_count; i++) {
        uint32_t start = draft_node(&w->draft);
        draft_skip(&w->draft, spaced, start);
        if (request->one_of[i][0] != ' ')
            draft_skip(&w->draft, from, start);
        draft_skip(&w->draft, draft_then_text(&w->draft, start, request->one_of[i]), GRAMMAR_END);
    }
}

static bool answer_add(struct writer *w, uint32_t from, const char **field)
{
    const struct reply_demands *demands = w->demands;
    const troupe_request *request = demands->request;
    uint32_t spaced = then_space(w, from);
    bool has_form = demands->schema || request->one_of;
    if (demands->style->tool_names) {
        *field = "tools_json";
        uint32_t marked = then_marker(w, spaced, MARKER_CALL);
        bool may_talk = !is_forced(request) && !has_form;
        if (may_talk && w->dialect->calls->start)
            draft_skip(&w->draft, then_text_through(w, from, MARKER_CALL, true), marked);
        else if (may_talk)
            text_without_brace_add(w, spaced);
        if (!calls_add(w, marked))
            return false;
    }
    if (is_forced(request) || !has_form)
        return true;
    *field = demands->schema ? "json_schema" : "one_of";
    uint32_t rule;
    if (!demands->schema)
        choices_add(w, from);
    else if (schema_compile(&w->json, demands->schema, &rule, w->error))
        draft_call(&w->draft, spaced, GRAMMAR_END, rule);
    else
        return false;
    return true;
}

static bool is_needed(const struct reply_demands *demands)
{
    bool is_any_strict = false;
    for (size_t i = 0; i < demands->style->tool_count; i++)
        is_any_strict |= is_strict(demands->tools, i);
    return demands->schema || demands->request->one_of || is_forced(demands->request) ||
           is_any_strict;
}

bool reply_grammar_make(const struct reply_demands *demands, struct arena *arena,
                        const struct grammar **grammar, struct error *error)
{
    *grammar = NULL;
    if (!is_needed(demands))
        return true;
    struct writer w = {
        demands, demands->style->dialect, {.edges.allocator = arena->allocator}, .error = error};
    w.json = json_rules_make(&w.draft);
    uint32_t start = draft_node(&w.draft);
    const char *field = NULL;
    if (answer_add(&w, then_reasoning(&w, start), &field))
        *grammar = draft_finish(&w.draft, start, arena, error);
    buffer_free(&w.draft.edges);
    if (*grammar || error->status == TROUPE_NO_MEMORY)
        return *grammar;
    error_prepend(error, "the output's schema");
    error->field = field;
    return false;
}
