/* Writes a choice's parts as a message, or as a message's delta. */
#include "cli/api/chat/chat.h"

#include <string.h>

#include "cli/api/choices.h"

static bool chat_parse(struct api_request *parsed, json_t *body, struct parse_context *context,
                       struct failure *failure)
{
    return field_require(body, "messages", failure) &&
           api_request_parse(parsed, body, context->info, failure);
}

/* `call` is NULL for more arguments of a call that an earlier chunk opened. */
static void call_plan(struct reply_writer *writer, const troupe_part *call,
                      const troupe_part *arguments)
{
    struct json_writer *json = &writer->json;
    writer->choice->call_count += call != NULL;
    json_plan_literal(json, "{");
    if (writer->reply->options.is_streamed)
        json_plan_literal(json, "\"index\":%u,", writer->choice->call_count - 1);
    if (call) {
        json_plan_literal(json, "\"id\":");
        json_plan_string(json, call->call_id, strlen(call->call_id));
        json_plan_literal(json, ",\"type\":\"function\",\"function\":{\"name\":");
        json_plan_string(json, call->text, call->text_size);
    }
    json_plan_literal(json, "%s\"arguments\":", call ? "," : "\"function\":{");
    json_plan_string(json, arguments->text, arguments->text_size);
    json_plan_literal(json, "}}");
}

static void calls_plan(struct reply_writer *writer)
{
    size_t count = output_buffer_part_count(&writer->output);
    const char *comma = "";
    json_plan_literal(&writer->json, "[");
    for (size_t i = 0; i < count; i++) {
        troupe_part part = output_buffer_part(&writer->output, i);
        bool opens = part.kind == TROUPE_PART_CALL;
        if (!opens && part.kind != TROUPE_PART_ARGUMENTS)
            continue;
        troupe_part arguments = opens ? (troupe_part){0} : part;
        if (opens && i + 1 < count &&
            output_buffer_part(&writer->output, i + 1).kind == TROUPE_PART_ARGUMENTS)
            arguments = output_buffer_part(&writer->output, ++i);
        json_plan_literal(&writer->json, "%s", comma);
        call_plan(writer, opens ? &part : NULL, &arguments);
        comma = ",";
    }
    json_plan_literal(&writer->json, "]");
}

static void message_plan(struct reply_writer *writer)
{
    static const char *const reasoning_names[] = {"reasoning_content", "reasoning"};
    struct json_writer *json = &writer->json;
    const struct output_buffer *output = &writer->output;
    bool is_first = !writer->choice->has_begun;
    bool has_text = output_buffer_has(output, TROUPE_PART_TEXT);
    bool has_calls = output_buffer_has(output, TROUPE_PART_CALL) ||
                     output_buffer_has(output, TROUPE_PART_ARGUMENTS);
    json_plan_literal(json, "{%s", is_first ? "\"role\":\"assistant\"," : "");
    const char *comma = "";
    if (has_text || is_first) {
        json_plan_literal(json, "\"content\":");
        if (!has_text && has_calls)
            json_plan_literal(json, "null");
        else
            reply_plan_joined(writer, TROUPE_PART_TEXT);
        comma = ",";
    }
    for (size_t i = 0; i < 2 && output_buffer_has(output, TROUPE_PART_REASONING); i++) {
        json_plan_literal(json, "%s\"%s\":", comma, reasoning_names[i]);
        reply_plan_joined(writer, TROUPE_PART_REASONING);
        comma = ",";
    }
    if (has_calls) {
        json_plan_literal(json, "%s\"tool_calls\":", comma);
        calls_plan(writer);
    }
    json_plan_literal(json, "}");
}

static void delta_plan(struct reply_writer *writer)
{
    choice_plan_open(writer, writer->reply->options.is_streamed ? "delta" : "message");
    message_plan(writer);
    choice_plan_close(writer);
}

const struct api chat_api = {
    .parse = chat_parse,
    .begin = choices_plan_begin,
    .delta = delta_plan,
    .end = choices_plan_end,
    .error = choices_plan_error,
};
