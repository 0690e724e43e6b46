/* Renders each run of sample calls, parses the text, and compares the JSON. */
#include "text/reply/calls/format_check.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/json_text.h"
#include "text/reply/reply_parser.h"

#define OTHER_TOOL_NAME "Zq_other-2"

static const struct sample_call samples[] = {
    {SAMPLE_TOOL_NAME,
     "{\"text\": \"It's \\\"a\\\" <b> & {c: [d]},\\n\\t\\\\n é 潮\", \"digits\": \"42\","
     " \"empty\": \"\", \"count\": -2.5, \"flag\": false}"},
    {OTHER_TOOL_NAME, "{}"},
    {SAMPLE_TOOL_NAME,
     "{\"list\": [1, true, \"a \\\"b\\\", c\"], \"object\": {\"key\": {\"none\": null}}}"},
};

static const struct schema_property strings[] = {
    {"text", KIND_STRING, false},
    {"digits", KIND_STRING, false},
};

static bool json_is_same(const char *first, const char *second, struct probe *probe)
{
    json_t *values[] = {json_text_parse(first, strlen(first), 0, NULL), NULL};
    json_error_t syntax;
    values[1] = json_text_parse(second, strlen(second), 0, &syntax);
    probe->is_out_of_memory |=
        !values[0] || (!values[1] && json_error_code(&syntax) == json_error_out_of_memory);
    bool is_same = json_equal(values[0], values[1]);
    json_decref(values[0]);
    json_decref(values[1]);
    return is_same;
}

static bool parts_are(const struct reply_parts *parts, const struct sample_call *calls,
                      size_t count, struct probe *probe)
{
    bool is_same = reply_parts_count(parts) == 2 * count;
    for (size_t i = 0; is_same && i < count; i++) {
        troupe_part call = reply_parts_get(parts, 2 * i);
        troupe_part arguments = reply_parts_get(parts, 2 * i + 1);
        is_same = call.kind == TROUPE_PART_CALL && strcmp(call.text, calls[i].name) == 0 &&
                  arguments.kind == TROUPE_PART_ARGUMENTS &&
                  json_is_same(calls[i].arguments, arguments.text, probe);
    }
    return is_same;
}

static bool calls_read_back(const struct reply_markup *markup, const struct call_sampler *sampler,
                            const struct sample_call *calls, size_t count)
{
    struct schema_properties properties = {strings, COUNT_OF(strings), .other_kinds = KIND_ANY};
    struct reply_style style = {
        .markup = markup,
        .reasoning = markup->markers[MARKER_THINK] ? REASONING_POSSIBLE : REASONING_NONE,
        .tool_names = (const char *const[]){SAMPLE_TOOL_NAME, OTHER_TOOL_NAME},
        .tool_properties = (struct schema_properties[]){properties, properties},
        .tool_count = 2,
    };
    const troupe_allocator *allocator = sampler->arena->allocator;
    struct reply_parts parts = reply_parts_empty(allocator);
    struct reply_parser parser = reply_parser_new(&style, 0, allocator);
    const char *turn = call_sampler_render(sampler, calls, count).text;
    buffer_append(&parser.held, turn, strlen(turn));
    reply_parser_advance(&parser, true, &parts);
    sampler->probe->is_out_of_memory |= reply_parts_has_failed(&parts);
    bool is_read = !parser.calls.run.is_broken && parts_are(&parts, calls, count, sampler->probe);
    reply_parser_free(&parser);
    reply_parts_free(&parts);
    return is_read;
}

bool call_format_check(const struct reply_markup *markup, const struct call_sampler *sampler)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        if (!calls_read_back(markup, sampler, &samples[i], 1))
            return false;
    }
    return markup->calls->is_single || calls_read_back(markup, sampler, samples, COUNT_OF(samples));
}
