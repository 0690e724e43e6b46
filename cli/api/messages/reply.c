/* Each run of parts of one kind is a content block, and each call with its arguments is one. */
#include "cli/api/messages/reply.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/api/reply_writer.h"

/* Nothing checks a signature, but clients drop a thinking block that has none. */
#define SIGNATURE "unsigned"

struct message_state {
    struct api_state base;
    uint32_t max_tokens;  /* as the request gave it, or 0 */
    uint32_t max_context; /* likewise */
    size_t block_count;   /* in a stream: the blocks that have started. The last is still open */
    troupe_part_kind open_kind;
};

/* A block's type is also the name of the member that has its text. */
static const struct {
    const char *type;
    const char *delta_type;
    const char *delta_member;
} forms[] = {
    [TROUPE_PART_TEXT] = {"text", "text_delta", "text"},
    [TROUPE_PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [TROUPE_PART_CALL] = {"tool_use", NULL, NULL},
    [TROUPE_PART_ARGUMENTS] = {NULL, "input_json_delta", "partial_json"},
};

static void state_destroy(struct api_state *state)
{
    free(state);
}

struct api_state *message_state_create(const troupe_request *request)
{
    struct message_state *state = alloc_zeroed(1, sizeof *state);
    state->base = (struct api_state){state_destroy, sizeof *state};
    state->max_tokens = request->max_tokens;
    state->max_context = request->max_context;
    return &state->base;
}

static struct message_state *state_of(const struct reply_writer *writer)
{
    return (struct message_state *)writer->reply->state;
}

/* ---- What a Message and its events share ---- */

/* Plans a block. For a call, it stops before the input's value and the closing brace. */
static void block_plan(struct json_writer *json, troupe_part part, const char *signature)
{
    json_plan_literal(json, "{\"type\":\"%s\",", forms[part.kind].type);
    if (part.kind == TROUPE_PART_CALL) {
        json_plan_literal(json, "\"id\":");
        json_plan_string(json, part.call_id, strlen(part.call_id));
        json_plan_literal(json, ",\"name\":");
        json_plan_string(json, part.text, part.text_size);
        json_plan_literal(json, ",\"input\":");
        return;
    }
    json_plan_literal(json, "\"%s\":", forms[part.kind].type);
    json_plan_string(json, part.text, part.text_size);
    if (part.kind == TROUPE_PART_REASONING)
        json_plan_literal(json, ",\"signature\":\"%s\"", signature);
    json_plan_literal(json, "}");
}

/* Anthropic's input_tokens leaves out the tokens that came from the cache. */
static void usage_plan(struct json_writer *json, troupe_usage usage)
{
    json_plan_literal(json,
                      "\"usage\":{\"input_tokens\":%" PRIu64 ",\"cache_creation_input_tokens\":0,"
                      "\"cache_read_input_tokens\":%" PRIu64 ",\"output_tokens\":%" PRIu64
                      ",\"output_tokens_details\":{\"thinking_tokens\":%" PRIu64 "}}",
                      usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens,
                      usage.output_tokens, usage.reasoning_tokens);
}

static bool context_cut_it_short(const struct reply_writer *writer)
{
    const struct message_state *state = state_of(writer);
    troupe_usage usage = writer->reply->usage;
    uint32_t context = MIN(troupe_engine_info(writer->reply->context.engine)->max_context,
                           state->max_context ? state->max_context : UINT32_MAX);
    return usage.prompt_tokens + usage.output_tokens >= context &&
           usage.output_tokens != state->max_tokens;
}

static void stop_plan(struct reply_writer *writer)
{
    const struct choice_finish *finish = &writer->finish;
    bool is_at_string = finish->reason == TROUPE_FINISH_STOP && finish->stop_string.size;
    const char *reason = is_at_string                                 ? "stop_sequence"
                         : finish->reason == TROUPE_FINISH_STOP       ? "end_turn"
                         : finish->reason == TROUPE_FINISH_TOOL_CALLS ? "tool_use"
                         : context_cut_it_short(writer) ? "model_context_window_exceeded"
                                                        : "max_tokens";
    json_plan_literal(&writer->json, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
    if (is_at_string)
        json_plan_string(&writer->json, finish->stop_string.bytes, finish->stop_string.size);
    else
        json_plan_literal(&writer->json, "null");
}

/* Plans a Message up to its first block. */
static void head_plan(struct reply_writer *writer)
{
    const struct api_reply *reply = writer->reply;
    json_plan_literal(&writer->json,
                      "{\"id\":\"msg_%llx_%" PRIu64
                      "\",\"type\":\"message\",\"role\":\"assistant\",\"model\":",
                      (unsigned long long)reply->created, reply->id);
    json_plan_string(&writer->json, reply->context.model, strlen(reply->context.model));
    json_plan_literal(&writer->json, ",\"content\":[");
}

/* ---- A whole Message ---- */

/* The input of the call at `index`, which is empty if the call was cut short. */
static const char *input_of(const struct output_buffer *output, size_t index)
{
    if (index + 1 == output_buffer_part_count(output))
        return "{}";
    troupe_part next = output_buffer_part(output, index + 1);
    bool is_whole =
        next.kind == TROUPE_PART_ARGUMENTS && json_object_is_closed(next.text, next.text_size);
    return is_whole ? next.text : "{}";
}

static void blocks_plan(struct json_writer *json, const struct output_buffer *output)
{
    for (size_t i = 0; i < output_buffer_part_count(output); i++) {
        troupe_part part = output_buffer_part(output, i);
        if (part.kind == TROUPE_PART_ARGUMENTS)
            continue;
        json_plan_literal(json, "%s", i ? "," : "");
        block_plan(json, part, SIGNATURE);
        if (part.kind == TROUPE_PART_CALL)
            json_plan_literal(json, "%s}", input_of(output, i));
    }
}

/* ---- A stream ---- */

static void block_event_begin(struct reply_writer *writer, const char *type)
{
    reply_plan_event(writer, type);
    json_plan_literal(&writer->json, ",\"index\":%zu", state_of(writer)->block_count - 1);
}

static void block_delta_plan(struct reply_writer *writer, const char *type, const char *member,
                             const char *text, size_t size)
{
    block_event_begin(writer, "content_block_delta");
    json_plan_literal(&writer->json, ",\"delta\":{\"type\":\"%s\",\"%s\":", type, member);
    json_plan_string(&writer->json, text, size);
    json_plan_literal(&writer->json, "}");
    reply_plan_event_end(writer);
}

static void block_stop_plan(struct reply_writer *writer)
{
    const struct message_state *state = state_of(writer);
    if (state->block_count == 0)
        return;
    if (state->open_kind == TROUPE_PART_REASONING)
        block_delta_plan(writer, "signature_delta", "signature", SIGNATURE, strlen(SIGNATURE));
    block_event_begin(writer, "content_block_stop");
    reply_plan_event_end(writer);
}

static void block_start_plan(struct reply_writer *writer, troupe_part part)
{
    struct message_state *state = state_of(writer);
    bool is_call = part.kind == TROUPE_PART_CALL;
    state->block_count++;
    state->open_kind = is_call ? TROUPE_PART_ARGUMENTS : part.kind;
    block_event_begin(writer, "content_block_start");
    json_plan_literal(&writer->json, ",\"content_block\":");
    block_plan(&writer->json, is_call ? part : (troupe_part){part.kind, .text = ""}, "");
    json_plan_literal(&writer->json, "%s", is_call ? "{}}" : "");
    reply_plan_event_end(writer);
}

static void part_events_plan(struct reply_writer *writer, troupe_part part)
{
    const struct message_state *state = state_of(writer);
    if (state->block_count == 0 || part.kind != state->open_kind) {
        block_stop_plan(writer);
        block_start_plan(writer, part);
    }
    if (part.kind != TROUPE_PART_CALL)
        block_delta_plan(writer, forms[part.kind].delta_type, forms[part.kind].delta_member,
                         part.text, part.text_size);
}

/* ---- The table's entries ---- */

void message_plan_begin(struct reply_writer *writer)
{
    if (!writer->reply->options.is_streamed) {
        head_plan(writer);
        return;
    }
    reply_plan_event(writer, "message_start");
    json_plan_literal(&writer->json, ",\"message\":");
    head_plan(writer);
    json_plan_literal(&writer->json, "],\"stop_reason\":null,\"stop_sequence\":null,");
    usage_plan(&writer->json,
               (troupe_usage){.prompt_tokens = writer->reply->prompts[0].usage.prompt_tokens});
    json_plan_literal(&writer->json, "}");
    reply_plan_event_end(writer);
}

void message_plan_delta(struct reply_writer *writer)
{
    if (!writer->reply->options.is_streamed) {
        blocks_plan(&writer->json, &writer->output);
        return;
    }
    for (size_t i = 0; i < output_buffer_part_count(&writer->output); i++)
        part_events_plan(writer, output_buffer_part(&writer->output, i));
}

void message_plan_end(struct reply_writer *writer)
{
    struct json_writer *json = &writer->json;
    if (!writer->reply->options.is_streamed) {
        json_plan_literal(json, "],");
        stop_plan(writer);
        json_plan_literal(json, ",");
        usage_plan(json, writer->reply->usage);
        json_plan_literal(json, "}");
        return;
    }
    block_stop_plan(writer);
    reply_plan_event(writer, "message_delta");
    json_plan_literal(json, ",\"delta\":{");
    stop_plan(writer);
    json_plan_literal(json, "},");
    usage_plan(json, writer->reply->usage);
    reply_plan_event_end(writer);
    reply_plan_event(writer, "message_stop");
    reply_plan_event_end(writer);
}
