/* For each format of calls, the masks agree with the parser and with the model's template. */
#include "tests/text/call_templates.h"
#include "tests/text/mask_checks.h"
#include "tests/text/schema_texts.h"
#include "text/reply/reply_parser.h"
#include "text/reply/text_stream.h"

enum {
    WALKS = 60,
    MAX_WALK_TOKENS = 2000,
    MAX_TOKENS = MASK_WORDS * 32,
};

TestSuite(call_walk, .timeout = 120, .fini = finish);

#define NAME "{{ c.function.name }}"
#define ARGUMENTS "{{ c.function.arguments | tojson }}"
#define FIRST(text) "{% if loop.first %}" text "{% endif %}"
#define LAST(text) "{% if loop.last %}" text "{% endif %}"
#define BETWEEN(text) "{% if not loop.last %}" text "{% endif %}"
#define EACH(text) "{% for k, v in c.function.arguments | dictsort %}" text "{% endfor %}"
#define RAW_OR_JSON "{{ v if v is string else v | tojson }}"
#define LINE "{{ '\\n' }}"
#define QUOTED_MACRO                                                                          \
    "{% macro q(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}" \
    "{% for k, x in v | dictsort %}{{ k }}:{{ q(x) }}" BETWEEN(                               \
        ",") "{% endfor %}}"                                                                  \
             "{% elif v is sequence %}[{% for x in v %}{{ q(x) }}" BETWEEN(                   \
                 ",") "{% endfor %}]"                                                         \
                      "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"

/* clang-format off */
static const struct format {
    const char *name;
    const char *template;
    const char *tokens[8]; /* special ones */
} formats[] = {
    {"Qwen3", "{{ '</think>' if false }}" CALLS_AS("<tool_call>" LINE "{{ c.function | tojson }}" LINE "</tool_call>" BETWEEN(LINE)),
     {"<tool_call>", "</tool_call>", "<think>", "</think>"}},
    {"Llama 3", LLAMA, {NULL}},
    {"Mistral Nemo", CALLS_AS(FIRST("[TOOL_CALLS][") "{{ (c.function | tojson)[:-1] }}, \"id\": \"{{ c.id }}\"}"
                              BETWEEN(", ") LAST("]")),
     {"[TOOL_CALLS]"}},
    {"Cohere", CALLS_AS(FIRST("<|A|>[") LINE "    {\"tool_call_id\": \"{{ loop.index0 }}\", \"tool_name\": \"" NAME
                        "\", \"parameters\": " ARGUMENTS "}" BETWEEN(",") LAST(LINE "]<|/A|>")),
     {"<|A|>", "<|/A|>"}},
    {"Mistral Small", CALLS_AS("[TOOL_CALLS]" NAME "[CALL_ID]{{ c.id }}[ARGS]" ARGUMENTS),
     {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"}},
    {"Kimi", CALLS_AS(FIRST("<|calls|>") "<|call|>functions." NAME ":{{ loop.index0 }}<|with|>" ARGUMENTS
                      "<|/call|>" LAST("<|/calls|>")),
     {"<|calls|>", "<|call|>", "<|with|>", "<|/call|>", "<|/calls|>"}},
    {"gpt-oss", "{{ '<|channel|>final' if false }}"
                CALLS_AS(FIRST(" to=functions." NAME "<|channel|>commentary json<|message|>" ARGUMENTS)),
     {"<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"}},
    {"LLM-jp", "{{ '<|channel|>final' if false }}"
               CALLS_AS(FIRST(" to=functions." NAME "<|channel|>commentary <|constrain|> json<|message|>" ARGUMENTS)),
     {"<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"}},
    {"Qwen3-Coder", CALLS_AS("<tool_call>\n<function=" NAME ">\n"
                             EACH("<parameter={{ k }}>\n{{ v | tojson if v is mapping or (v is sequence and v is not string) else v }}\n</parameter>\n")
                             "</function>\n</tool_call>" BETWEEN(LINE)),
     {"<tool_call>", "</tool_call>"}},
    {"GLM", "{{ '</think>' if false }}" CALLS_AS("<tool_call>" NAME EACH("<arg_key>{{ k }}</arg_key><arg_value>" RAW_OR_JSON "</arg_value>")
                     "</tool_call>"),
     {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
    {"DeepSeek V4", CALLS_AS(FIRST("<｜D｜calls>\n") "<｜D｜invoke name=\"" NAME "\">\n"
                             EACH("<｜D｜parameter name=\"{{ k }}\" string=\"{{ (v is string) | tojson }}\">"
                                  RAW_OR_JSON "</｜D｜parameter>\n")
                             "</｜D｜invoke>\n" LAST("</｜D｜calls>")),
     {"｜D｜"}},
    {"CDATA", CALLS_AS("<f name=\"" NAME "\">" EACH("<p name=\"{{ k }}\">{{ '<![CDATA[' + v + ']]>' "
                                                  "if v is string and '<' in v else v }}</p>") "</f>"),
     {NULL}},
    {"Gemma 4", QUOTED_MACRO CALLS_AS("<|tool_call>call:" NAME "{{ q(c.function.arguments) }}<tool_call|>"),
     {"<|tool_call>", "<tool_call|>", "<|\"|>"}},
    {"Python", CALLS_AS(FIRST("<|calls|>[") NAME "(" EACH("{{ k }}={{ ([v] | string)[1:-1] }}" BETWEEN(", ")) ")"
                        BETWEEN(", ") LAST("]<|/calls|>")),
     {"<|calls|>", "<|/calls|>"}},
    {"Python with raw strings", CALLS_AS(FIRST("<|calls|>[") NAME "("
                                         EACH("{{ k }}={{ '\"' + v + '\"' if v is string else v }}" BETWEEN(", ")) ")"
                                         BETWEEN(", ") LAST("]<|/calls|>")),
     {"<|calls|>", "<|/calls|>"}},
};
/* clang-format on */

/* The tools, for a value of "strict". One name starts another. */
#define CLOSED "'type': 'object', 'additionalProperties': false"
#define WALK_TOOLS                                                                               \
    "[{'type': 'function', 'function': {'name': 'f', 'strict': %1$s, 'parameters': {"            \
    "  'required': ['mode', 'n'], " CLOSED ", 'properties': {"                                   \
    "  'mode': {'enum': ['a', 'b c', '12']},"                                                    \
    "  'n': {'type': 'integer', 'minimum': 3, 'maximum': 40},"                                   \
    "  'note': {'type': ['string', 'null'], 'maxLength': 30}, 'ok': {'type': 'boolean'},"        \
    "  'code': {'type': 'string', 'pattern': '^[a-c<]{2}$'},"                                    \
    "  'who': {'type': 'array', 'maxItems': 2, 'items': {'required': ['z', 'a'], " CLOSED ","    \
    "    'properties': {'z': {'type': 'null'}, 'a': {'type': 'string', 'minLength': 1}}}}}}}},"  \
    " {'type': 'function', 'function': {'name': 'fg', 'strict': %1$s, 'parameters': {"           \
    "  'type': 'object', 'properties': {'a': {'type': 'string'}},"                               \
    "  'additionalProperties': {'type': 'boolean'}}}},"                                          \
    " {'type': 'function', 'function': {'name': 'h', 'strict': true, 'parameters': {" CLOSED "," \
    "  'properties': {'u': {'anyOf': [{'type': 'string'}, {'const': 7}]}}}}}]"

static size_t length_of(const json_t *string)
{
    size_t length = 0;
    for (size_t i = 0; i < json_string_length(string); i++)
        length += (json_string_value(string)[i] & 0xC0) != 0x80;
    return length;
}

static bool person_fits(const json_t *person)
{
    return json_object_size(person) == 2 && json_is_null(json_object_get(person, "z")) &&
           length_of(json_object_get(person, "a")) > 0;
}

static bool argument_fits(const char *tool, const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    if (strcmp(tool, "fg") == 0)
        return strcmp(key, "a") == 0 ? text != NULL : json_is_boolean(value);
    if (strcmp(tool, "h") == 0)
        return strcmp(key, "u") == 0 && (text || json_number_value(value) == 7);
    if (strcmp(key, "mode") == 0)
        return text && (!strcmp(text, "a") || !strcmp(text, "b c") || !strcmp(text, "12"));
    if (strcmp(key, "n") == 0)
        return json_integer_value(value) >= 3 && json_integer_value(value) <= 40;
    if (strcmp(key, "note") == 0)
        return json_is_null(value) || (text && length_of(value) <= 30);
    if (strcmp(key, "code") == 0)
        return text && strlen(text) == 2 && strspn(text, "abc<") == 2;
    if (strcmp(key, "who") != 0)
        return strcmp(key, "ok") == 0 && json_is_boolean(value);
    bool fits = json_is_array(value) && json_array_size(value) <= 2;
    for (size_t i = 0; i < json_array_size(value); i++)
        fits &= person_fits(json_array_get(value, i));
    return fits;
}

/* With `may_be_any_text`, a string is not checked against its schema. */
static bool call_fits(const json_t *call, bool may_be_any_text)
{
    const char *tool = json_string_value(json_object_get(call, "name"));
    json_t *arguments = json_object_get(call, "arguments");
    bool fits = json_is_object(arguments) &&
                (strcmp(tool, "f") != 0 ||
                 (json_object_get(arguments, "mode") && json_object_get(arguments, "n")));
    const char *key;
    json_t *value;
    json_object_foreach(arguments, key, value) fits &=
        argument_fits(tool, key, value) || (may_be_any_text && json_is_string(value));
    return fits;
}

/* Without `has_tokens`, the markup is written in pieces. */
static void format_begin(const struct format *format, bool has_tokens)
{
    struct sample_text json = {"{'added_tokens': [{'content': '</s>', 'special': true}"};
    for (const char *const *token = format->tokens; has_tokens && *token; token++) {
        size_t size = strlen(json.text);
        bool is_quote = strchr(*token, '"');
        snprintf(json.text + size, sizeof json.text - size, ", {'content': '%s', 'special': true}",
                 is_quote ? "<|\\u0022|>" : *token);
    }
    size_t size = strlen(json.text);
    snprintf(json.text + size, sizeof json.text - size, "]}");
    finish();
    test_codec_open_with(&test_codec, format->template, json.text);
    cache_begin();
}

static void request_prepare(const struct format *format, bool is_strict, troupe_tool_choice choice)
{
    struct sample_text tools;
    snprintf(tools.text, sizeof tools.text, WALK_TOOLS, is_strict ? "true" : "false");
    cr_assert(test_codec_prepare(&test_codec,
                                 (troupe_request){.tools_json = tools.text, .tool_choice = choice}),
              "%s: %s", format->name, test_codec.error.message);
}

struct reply {
    struct buffer text;
    json_t *calls; /* each with a name, and with arguments if those are JSON */
    bool has_content;
};

static struct reply reply_parse(const int32_t *tokens, size_t count)
{
    struct reply reply = {{.allocator = &allocator_system}, json_array(), false};
    struct text_stream *stream = text_stream_new(
        &(struct text_stream_config){test_codec.codec, .keep_markers = true}, &allocator_system);
    struct reply_parser parser = reply_parser_new(&test_codec.style, 0, &allocator_system);
    struct reply_parts parts = reply_parts_empty(&allocator_system);
    for (size_t i = 0; i < count; i++) {
        size_t size = reply.text.size;
        text_stream_push(stream, tokens[i], &reply.text);
        buffer_append(&parser.held, reply.text.bytes + size, reply.text.size - size);
        if (reply_parser_advance(&parser, i + 1 == count, &parts))
            break;
    }
    json_t *call = NULL;
    for (size_t i = 0; i < reply_parts_count(&parts); i++) {
        troupe_part part = reply_parts_get(&parts, i);
        if (part.kind == TROUPE_PART_CALL)
            json_array_append_new(reply.calls, call = json_pack("{ss}", "name", part.text));
        if (part.kind == TROUPE_PART_ARGUMENTS)
            json_object_set_new(call, "arguments", json_loads(part.text, JSON_ALLOW_NUL, NULL));
        reply.has_content |= part.kind == TROUPE_PART_TEXT;
    }
    reply_parts_free(&parts);
    reply_parser_free(&parser);
    text_stream_free(stream);
    return reply;
}

static void reply_free(struct reply *reply)
{
    buffer_free(&reply->text);
    json_decref(reply->calls);
}

static const uint32_t *mask_after(struct mask_query *query, size_t count)
{
    struct error error;
    query->output_count = (uint32_t)count;
    if (mask_cache_fill(&cache, query, UINT64_MAX, &error) != MASK_MADE)
        cr_assert_fail("%s, after %s", error.message, reply_parse(query->output, count).text.bytes);
    return query->mask;
}

static uint32_t random_below(uint64_t *state, uint32_t end)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) * end >> 32);
}

/* Often goes on with some of the markup, so that strings end, and also hold parts of their ends. */
struct walker {
    uint64_t state;
    const char *quotation; /* what is left of that markup */
};

static int32_t token_choose(struct walker *walker, const uint32_t *mask)
{
    const struct call_format *format = test_codec.style.markup->calls;
    const char *const ends[] = {format->value_end,
                                format->quote,
                                format->start,
                                "\"",
                                "'",
                                "}",
                                test_codec.style.markup->markers[MARKER_THINK_END],
                                test_codec.style.markup->markers[MARKER_THINK],
                                CALL_RECIPIENT,
                                "<![CDATA[",
                                "]]>"};
    if (!*walker->quotation && random_below(&walker->state, 3) == 0) {
        const char *end = ends[random_below(&walker->state, COUNT_OF(ends))];
        walker->quotation = end ? end : "";
    }
    if (*walker->quotation && mask_has(mask, (uint8_t)*walker->quotation) &&
        random_below(&walker->state, 64))
        return (uint8_t)*walker->quotation++;
    walker->quotation = "";
    int32_t allowed[MAX_TOKENS] = {0};
    uint32_t count = 0;
    for (int32_t token = 0; token < (int32_t)cache.trie.token_count; token++) {
        if (mask_has(mask, token))
            allowed[count++] = token;
    }
    /* The added tokens come last. */
    uint32_t choices = random_below(&walker->state, 8) ? count : MIN(count, 4);
    return allowed[count - 1 - random_below(&walker->state, choices)];
}

/* Returns how many calls it checked. */
static size_t walk_check(const struct format *format, uint64_t seed, bool is_strict, bool is_forced)
{
    int32_t tokens[MAX_WALK_TOKENS];
    struct mask_query query = {test_codec.grammar, tokens, .end_tokens = &end_token,
                               .end_token_count = 1, .mask = (uint32_t[MASK_WORDS]){0}};
    const struct call_format *calls = test_codec.style.markup->calls;
    const char *opening = calls->start ? calls->start : calls->name_key ? "{\"name\": \"f" : "[f";
    struct walker walker = {seed, seed / 4 % 2 ? opening : ""};
    size_t count = 0;
    while (count < MAX_WALK_TOKENS && (count == 0 || tokens[count - 1] != end_token)) {
        tokens[count] = token_choose(&walker, mask_after(&query, count));
        count++;
    }
    if (tokens[count - 1] != end_token)
        return 0;
    struct reply reply = reply_parse(tokens, count);
    size_t call_count = json_array_size(reply.calls);
    if (is_forced && (call_count == 0 || reply.has_content))
        cr_assert_fail("%s: not just calls: %s", format->name, reply.text.bytes);
    /* Python's raw strings may go on after a quote, unless the tool is strict. */
    bool may_be_any_text = !is_strict && calls->layout == CALL_PYTHON && calls->quote;
    for (size_t i = 0; i < call_count; i++) {
        if (!call_fits(json_array_get(reply.calls, i), may_be_any_text))
            cr_assert_fail("%s: %s from %s", format->name, json_dumps(reply.calls, 0),
                           reply.text.bytes);
    }
    reply_free(&reply);
    return call_count;
}

static void walks_check(const struct format *format, bool has_tokens)
{
    format_begin(format, has_tokens);
    for (unsigned variant = 0; variant < 4; variant++) {
        bool is_strict = variant & 1;
        bool is_forced = variant & 2;
        request_prepare(format, is_strict, is_forced ? TROUPE_TOOLS_REQUIRED : TROUPE_TOOLS_AUTO);
        size_t call_count = 0;
        for (uint64_t seed = 0; seed < WALKS; seed++)
            call_count += walk_check(format, seed * 4 + variant, is_strict, is_forced);
        /* Free text seldom starts with a call that has no marker. */
        bool is_rare = !is_forced && !test_codec.style.markup->calls->start;
        cr_expect(is_rare || call_count >= WALKS / 3, "%s, variant %u: only %zu calls",
                  format->name, variant, call_count);
    }
}

Test(call_walk, whatever_the_masks_allow_is_parsed_as_calls_that_fit_their_schemas)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        walks_check(format, false);
        walks_check(format, true);
    }
}

Test(call_walk, the_same_holds_for_rarer_formats)
{
    const char *const templates[] = {ARGUMENTS_FIRST, BARE_LIST,        NAME_IN_ID,
                                     FENCED_JSON,     NAME_AS_KEY,      CDATA_TAGS,
                                     PYTHON_LINES,    PYTHON_BARE_LIST, PYTHON_RAW_STRINGS};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        walks_check(&(struct format){templates[i], .template = templates[i]}, false);
}

#define FIRST_CALL                                                                                 \
    "{'name': 'f', 'arguments': {'mode': '12', 'n': 7, 'note': ' a < b,\\n\\\\ 天 ', 'ok': true," \
    " 'who': [{'z': null, 'a': 'it\\u0027s \\u0022'}]}}"
#define SECOND_CALL "{'name': 'fg', 'arguments': {'a': '{}', 'ab': false}}"
#define TURN(calls) "[{'role': 'assistant', 'content': '', 'tool_calls': [" calls "]}]"
#define ID(id, call) "{'id': '" id "', 'type': 'function', 'function': " call "}"

/* The tokens of a chat that is one turn of calls, and the end token. */
static struct buffer turn_encode(const struct format *format, const char *messages)
{
    struct buffer tokens = {.allocator = &allocator_system};
    struct buffer text = tokens;
    struct error error;
    troupe_request chat = {.messages_json = text_quoted(&test_codec, messages)};
    cr_assert(codec_encode(test_codec.codec, &chat, SIZE_MAX, &tokens, &text, &error), "%s: %s",
              format->name, error.message);
    buffer_append(&tokens, &end_token, sizeof end_token);
    buffer_free(&text);
    return tokens;
}

static void turn_check(const struct format *format)
{
    bool is_single = test_codec.style.is_single_call;
    struct buffer buffer = turn_encode(
        format, is_single ? TURN(ID("abcdefgh1", FIRST_CALL))
                          : TURN(ID("abcdefgh1", FIRST_CALL) "," ID("abcdefgh2", SECOND_CALL)));
    const int32_t *tokens = (const int32_t *)buffer.bytes;
    size_t count = buffer.size / sizeof *tokens;
    struct mask_query query = {test_codec.grammar, tokens, .end_tokens = &end_token,
                               .end_token_count = 1, .mask = (uint32_t[MASK_WORDS]){0}};
    for (size_t i = 0; i < count; i++) {
        if (!mask_has(mask_after(&query, i), tokens[i]))
            cr_assert_fail("%s: the last token is masked in %s", format->name,
                           reply_parse(tokens, i + 1).text.bytes);
    }
    struct reply reply = reply_parse(tokens, count);
    json_t *calls =
        sample_json(is_single ? "[" FIRST_CALL "]" : "[" FIRST_CALL "," SECOND_CALL "]");
    cr_expect(json_equal(reply.calls, calls), "%s misreads %s", format->name, reply.text.bytes);
    json_decref(calls);
    reply_free(&reply);
    buffer_free(&buffer);
}

Test(call_walk, a_model_may_write_calls_as_its_template_does)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        for (unsigned variant = 0; variant < 8; variant++) {
            format_begin(format, variant & 1);
            request_prepare(format, variant & 2,
                            variant & 4 ? TROUPE_TOOLS_REQUIRED : TROUPE_TOOLS_AUTO);
            turn_check(format);
        }
    }
}
