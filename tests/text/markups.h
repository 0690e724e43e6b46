/* A codec for each way of marking calls and reasoning, and the style of a reply under it. */
#pragma once

#include "tests/text/tokenizer/sample.h"
#include "text/reply/reply_grammar.h"

/* A model's markup is detected by how its template writes a call. */
#define CALLS_AS(call)                                                            \
    "{% for tool in tools or [] %}{{ (tool.function or tool).name }}{% endfor %}" \
    "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}" call      \
    "{% endfor %}{% endfor %}"
#define HERMES \
    CALLS_AS("{{ '\\n' if not loop.first }}<tool_call>\n{{ c.function | tojson }}\n</tool_call>")
#define MISTRAL                                                             \
    CALLS_AS("{{ '[TOOL_CALLS][' if loop.first }}{{ c.function | tojson }}" \
             "{{ ']' if loop.last else ', ' }}")
#define LLAMA \
    CALLS_AS("{{ {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}")
#define THINKS "{{ '</think>' if false }}" HERMES
#define OPENS_THINKING HERMES "<think>\n"
#define MINISTRAL_THINKS "{{ '[/THINK]' if false }}" HERMES
#define GEMMA_THINKS "{{ '<|channel>thought' if false }}" HERMES
#define HAS_CHANNELS "{{ '<|channel|>final' if false }}" HERMES "<|start|>assistant"
#define ANALYSIS(text) "<|channel|>analysis<|message|>" text "<|end|><|start|>assistant"
#define FINAL "<|channel|>final<|message|>"

#define TOOLS                                                                          \
    "[{'type': 'function', 'function': {'name': 'f', 'parameters': {'type': 'object'," \
    "   'properties': {'x': {'type': 'integer'}}, 'required': ['x']}}},"               \
    " {'type': 'function', 'function': {'name': 'g'}}]"

struct test_codec {
    struct codec *codec;
    struct arena arena;
    struct reply_style style;
    const struct grammar *grammar; /* or NULL */
    struct error error;
};

/* `changes` is JSON to merge over the tokenizer SAMPLE_BYTE_LEVEL. */
static inline void test_codec_open_with(struct test_codec *s, const char *template,
                                        const char *changes)
{
    struct path folder = sample_write(SAMPLE_BYTE_LEVEL, changes);
    *s = (struct test_codec){.arena.allocator = &allocator_system};
    s->codec = codec_load(&(troupe_options){.model = folder.text, .chat_template = template},
                          &allocator_system, &s->error);
    folder_remove(&folder);
    cr_assert(s->codec, "%s", s->error.message);
}

/* Without `has_markers`, each marker takes several tokens. */
static inline void test_codec_open(struct test_codec *s, const char *template, bool has_markers)
{
    test_codec_open_with(
        s, template,
        !has_markers ? "{'model': {'merges': ['\\u0022 :', '{ \\u0022', '\\u0022 }', '1 2', 'a a',"
                       " 'Ġ Ġ', ', Ġ', '> {', '] }']}}"
                     : "{'added_tokens': [{'content': '</s>', 'special': true},"
                       " {'content': '<think>'}, {'content': '</think>'},"
                       " {'content': '<tool_call>'}, {'content': '</tool_call>'},"
                       " {'content': '<|channel>', 'special': true},"
                       " {'content': '<channel|>', 'special': true},"
                       " {'content': '<|channel|>', 'special': true},"
                       " {'content': '<|message|>', 'special': true},"
                       " {'content': '<|start|>', 'special': true},"
                       " {'content': '<|end|>', 'special': true},"
                       " {'content': '[TOOL_CALLS]', 'special': true}]}");
}

static inline void test_codec_close(struct test_codec *s)
{
    arena_free(&s->arena);
    codec_free(s->codec);
    *s = (struct test_codec){0};
}

/* For a chat with the request's other fields, whose JSON has ' for ". */
static inline bool test_codec_prepare(struct test_codec *s, troupe_request request)
{
    struct sample_text tools = sample_quoted(request.tools_json ? request.tools_json : "");
    struct sample_text schema = sample_quoted(request.json_schema ? request.json_schema : "");
    request.tools_json = request.tools_json ? tools.text : NULL;
    request.json_schema = request.json_schema ? schema.text : NULL;
    request.messages = &(troupe_message){"user", "hello"};
    request.message_count = 1;
    struct buffer prompt = {.allocator = &allocator_system};
    bool is_made = codec_encode(s->codec, &request, SIZE_MAX, &prompt, NULL, &s->error) &&
                   reply_style_make(&s->style, s->codec, &request, &prompt, &s->arena, &s->error);
    buffer_free(&prompt);
    s->grammar = NULL;
    if (!is_made || !s->style.needs_grammar)
        return is_made;
    s->grammar = reply_grammar_make(&s->style, &request, GRAMMAR_MAX_EDGES, &s->arena, &s->error);
    return s->grammar;
}
