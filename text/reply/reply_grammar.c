/* Builds a reply's grammar from the request's form and tools.
 * Always: a marker that reply_parser.c would see in the text is one that the grammar sees too,
 * whether it came as one token or in pieces. */
#include "text/reply/reply_grammar.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/chat/request_text.h"
#include "text/grammar/pattern/regex.h"
#include "text/grammar/schema/schema.h"
#include "text/reply/call_grammar.h"

struct reply_constraints {
    const struct reply_style *style;
    const troupe_request *request;
    json_t *tools;  /* or NULL */
    json_t *schema; /* or NULL */
    uint32_t max_edges;
    bool holds_only_strict;
};

struct writer {
    const struct reply_constraints *constraints;
    const struct reply_style *style;
    const char *const *markers;
    struct grammar_builder builder;
    struct markup_rules rules;
    struct call_grammar calls;
    const char *field; /* of the request, to blame for a failure */
    struct error *error;
};

static bool has_headers(const struct writer *w)
{
    return w->markers[MARKER_HEADER];
}

static uint32_t then_channel(struct writer *w, uint32_t from, const char *name)
{
    return builder_then_text(&w->builder,
                             markup_then_text(&w->rules, from, w->markers[MARKER_THINK]), name);
}

/* ---- Reasoning ---- */

static uint32_t then_reasoning_start(struct writer *w, uint32_t start)
{
    const char *label = w->style->markup->think_label;
    if (has_headers(w))
        return markup_then_text(&w->rules, then_channel(w, start, label),
                                w->markers[MARKER_HEADER_END]);
    /* Whitespace may come first only if the answer may start with it too. Otherwise it would force
     * the model to reason. */
    const troupe_request *request = w->constraints->request;
    if (request->json_schema || request_forces_call(request))
        return then_channel(w, json_then_space(&w->rules.json, start), label);
    if (!w->rules.is_text_free)
        return then_channel(w, start, label);
    uint32_t blank = markup_then_blank(&w->rules, start);
    if (*label)
        blank = markup_then_any_spelling(&w->rules, blank, w->markers[MARKER_THINK]);
    return markup_then_marker(&w->rules, blank, *label ? label : w->markers[MARKER_THINK]);
}

/* The parser takes calls that run to the end of unclosed reasoning. So once reasoning has opened a
 * call, it may end the reply only with calls that the grammar has checked. */
static void calls_in_reasoning_add(struct writer *w, uint32_t reasoning, uint32_t before_end)
{
    uint32_t marked = markup_then_marker(&w->rules, reasoning, w->markers[MARKER_CALL]);
    uint32_t called = builder_then_call(&w->builder, marked, w->calls.rule);
    builder_skip(&w->builder, markup_then_space(&w->rules, called), GRAMMAR_END);
    builder_skip(&w->builder, markup_then_any_text(&w->rules, marked), before_end);
}

/* Returns the node where the answer starts, or where its header does. */
static uint32_t then_reasoning(struct writer *w, uint32_t start)
{
    struct grammar_builder *builder = &w->builder;
    enum reasoning reasoning = w->style->reasoning;
    if (reasoning == REASONING_NONE)
        return start;
    uint32_t text = markup_then_any_text(
        &w->rules, reasoning == REASONING_OPEN ? start : then_reasoning_start(w, start));
    if (w->rules.is_text_free)
        builder_skip(builder, text, GRAMMAR_END);
    uint32_t before_end = builder_then(builder, text, EDGE_SKIP, 0);
    if (w->style->tool_names && w->markers[MARKER_CALL] && !has_headers(w))
        calls_in_reasoning_add(w, text, before_end);
    uint32_t node = markup_then_marker(&w->rules, before_end, w->markers[MARKER_THINK_END]);
    uint32_t answer = builder_node(builder);
    if (reasoning == REASONING_POSSIBLE)
        builder_skip(builder, start, answer);
    if (has_headers(w)) {
        node = markup_then_text(&w->rules, node, w->markers[MARKER_HEADER]);
        builder_skip(builder, builder_then_text(builder, node, "assistant"), answer);
        return answer;
    }
    for (int lines = 0; lines <= 2; lines++) {
        builder_skip(builder, node, answer);
        node = builder_then_text(builder, node, "\n");
    }
    return answer;
}

/* ---- Calls ---- */

/* A header names the tool either before its channel or after it. */
static uint32_t then_call_header(struct writer *w, uint32_t header)
{
    struct grammar_builder *builder = &w->builder;
    uint32_t channel = builder_then(builder, header, EDGE_SKIP, 0);
    builder_skip(builder, then_channel(w, header, w->style->markup->think_label), channel);
    builder_skip(builder, then_channel(w, header, "commentary"), channel);
    return builder_then_text(builder, channel, " " CALL_RECIPIENT);
}

static uint32_t then_call_marker(struct writer *w, uint32_t from)
{
    if (!w->markers[MARKER_CALL])
        return from;
    uint32_t spaced = json_then_space(&w->rules.json, from);
    builder_skip(&w->builder, builder_then_text(&w->builder, from, "\n\n"), spaced);
    return markup_then_text(&w->rules, spaced, w->markers[MARKER_CALL]);
}

/* Adds calls that are the whole answer. */
static void calls_add(struct writer *w, uint32_t answer)
{
    uint32_t opened = has_headers(w) ? then_call_header(w, answer) : then_call_marker(w, answer);
    uint32_t called = builder_then_call(&w->builder, opened, w->calls.rule);
    builder_skip(&w->builder, markup_then_space(&w->rules, called), GRAMMAR_END);
}

/* In free text, a recipient opens a call wherever it is in a header. A header starts the reply, or
 * follows the end of a message. */
static uint32_t then_any_call_header(struct writer *w, uint32_t start, uint32_t text)
{
    struct grammar_builder *builder = &w->builder;
    uint32_t ended = markup_then_any_spelling(&w->rules, text, w->markers[MARKER_THINK_END]);
    if (w->style->reasoning != REASONING_NONE)
        builder_skip(builder, start, ended);
    uint32_t blank = markup_then_blank(&w->rules, ended);
    uint32_t marked = markup_then_any_spelling(&w->rules, blank, w->markers[MARKER_THINK]);
    builder_skip(builder, markup_then_any_spelling(&w->rules, blank, w->markers[MARKER_HEADER]),
                 marked);
    uint32_t header = markup_then_any_text(&w->rules, marked);
    builder_skip(builder, markup_then_marker(&w->rules, header, w->markers[MARKER_HEADER_END]),
                 text);
    uint32_t recipient = builder_then(builder, header, EDGE_SKIP, 0);
    builder_skip(builder, blank, recipient);
    return markup_then_marker(&w->rules, recipient, CALL_RECIPIENT);
}

/* Adds any text, in which each call that opens must be well formed. */
static void free_text_add(struct writer *w, uint32_t answer)
{
    struct grammar_builder *builder = &w->builder;
    uint32_t text = markup_then_any_text(&w->rules, answer);
    builder_skip(builder, text, GRAMMAR_END);
    const char *marker = w->markers[MARKER_CALL];
    uint32_t opened =
        marker ? markup_then_marker(&w->rules, text, marker) : markup_then_blank(&w->rules, answer);
    if (!marker)
        call_grammar_forbid_late_names(&w->calls, &w->rules, opened);
    if (has_headers(w))
        builder_skip(builder, then_any_call_header(w, answer, text), opened);
    uint32_t called = builder_then_call(builder, opened, w->calls.rule);
    if (w->style->is_single_call && !w->style->may_lack_end)
        builder_skip(builder, markup_then_space(&w->rules, called), GRAMMAR_END);
    else
        builder_skip(builder, called, text);
}

/* ---- The whole reply ---- */

static bool form_add(struct writer *w, uint32_t answer)
{
    const troupe_request *request = w->constraints->request;
    struct grammar_builder *builder = &w->builder;
    if (has_headers(w) && w->style->reasoning != REASONING_NONE)
        answer = markup_then_text(&w->rules, then_channel(w, answer, ANSWER_CHANNEL),
                                  w->markers[MARKER_HEADER_END]);
    w->field = request->regex ? "regex" : request->one_of ? "one_of" : "json_schema";
    if (request->regex)
        return regex_add(builder, builder_then(builder, answer, EDGE_SKIP, 0), request->regex,
                         w->error);
    if (request->one_of) {
        for (size_t i = 0; i < request->one_of_count && !builder_has_failed(builder); i++)
            builder_skip(builder, builder_then_shared_text(builder, answer, request->one_of[i]),
                         GRAMMAR_END);
        return true;
    }
    uint32_t rule;
    if (!schema_compile(&w->rules.json, w->constraints->schema, &rule, w->error))
        return false;
    builder_call(builder, json_then_space(&w->rules.json, answer), GRAMMAR_END, rule);
    return true;
}

/* If decoding strips a first space, that space is no part of the text. */
static uint32_t then_stripped_space(struct writer *w, uint32_t start)
{
    if (!w->style->strips_space || w->rules.is_text_free)
        return start;
    uint32_t spaced = builder_then_text(&w->builder, start, " ");
    builder_commit(&w->builder, spaced);
    builder_skip(&w->builder, start, spaced);
    return spaced;
}

static bool reply_add(struct writer *w, uint32_t start)
{
    if (w->style->tool_names && !call_grammar_compile(&w->calls, &w->rules, w->error))
        return false;
    start = then_stripped_space(w, start);
    if (w->rules.is_text_free) {
        /* Where each message has a header, a call may follow any text, even reasoning. */
        free_text_add(w, has_headers(w) ? start : then_reasoning(w, start));
        return true;
    }
    uint32_t answer = then_reasoning(w, start);
    if (w->style->tool_names)
        calls_add(w, answer);
    return request_forces_call(w->constraints->request) || form_add(w, answer);
}

static const struct grammar *writer_finish(struct writer *w, uint32_t start, struct arena *arena)
{
    const struct grammar *grammar = builder_finish(&w->builder, start, arena, w->error);
    if (!grammar || call_grammar_check(&w->calls, grammar, w->error))
        return grammar;
    w->field = "tools_json";
    return NULL;
}

static const struct grammar *constraints_compile(const struct reply_constraints *constraints,
                                                 bool *is_too_large, struct arena *arena,
                                                 struct error *error)
{
    const struct reply_style *style = constraints->style;
    const troupe_request *request = constraints->request;
    struct writer w = {
        constraints,
        style,
        style->markup->markers,
        builder_empty(arena->allocator, constraints->max_edges),
        .calls = {style, constraints->tools, constraints->holds_only_strict,
                  .strict_tools.allocator = arena->allocator},
        .field = "tools_json",
        .error = error,
    };
    w.rules = (struct markup_rules){&w.builder, style->markup, json_rules_make(&w.builder),
                                    !request_has_form(request) && !request_forces_call(request)};
    uint32_t start = builder_node(&w.builder);
    const struct grammar *grammar = reply_add(&w, start) ? writer_finish(&w, start, arena) : NULL;
    *is_too_large = w.builder.is_too_large;
    builder_free(&w.builder);
    call_grammar_free(&w.calls);
    if (!grammar && error->status != TROUPE_NO_MEMORY) {
        if (strcmp(w.field, "regex") == 0)
            error_prepend(error, "regex");
        else if (strcmp(w.field, "tools_json") != 0)
            error_prepend(error, "the output's schema");
        error->field = w.field;
    }
    return grammar;
}

/* Tools that are not strict never fail a request, so they give way if no grammar can hold them. */
static const struct grammar *constraints_fit(struct reply_constraints *constraints,
                                             bool *is_too_large, struct arena *arena,
                                             struct error *error)
{
    const struct grammar *grammar = constraints_compile(constraints, is_too_large, arena, error);
    if (!*is_too_large || constraints->max_edges < GRAMMAR_MAX_EDGES ||
        !constraints->style->tool_names)
        return grammar;
    constraints->holds_only_strict = true;
    return constraints_compile(constraints, is_too_large, arena, error);
}

const struct grammar *reply_grammar_try(const struct reply_style *style,
                                        const troupe_request *request, uint32_t max_edges,
                                        bool *is_too_large, struct arena *arena,
                                        struct error *error)
{
    *is_too_large = false;
    struct reply_constraints constraints = {style, request, .max_edges = max_edges};
    const struct grammar *grammar = NULL;
    if (request_json_read(&constraints.tools, request->tools_json, "tools_json", error) &&
        request_json_read(&constraints.schema, request->json_schema, "json_schema", error))
        grammar = constraints_fit(&constraints, is_too_large, arena, error);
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
