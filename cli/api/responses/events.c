/* One item is open at a time, and a part of another kind closes it. A closed item is added to the
 * record, which the last event repeats. */
#include "cli/api/responses/events.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/api/errors.h"
#include "cli/api/reply_writer.h"
#include "cli/api/responses/tools.h"

static const struct item_form {
    const char *type;
    const char *id_prefix;
    const char *part_type; /* NULL for a call, which has no content parts */
    const char *delta_event;
    const char *done_event;
    const char *text_key;     /* in the done event */
    const char *text_members; /* the other members of both events */
} message_form = {"message",
                  "msg",
                  "output_text",
                  "response.output_text.delta",
                  "response.output_text.done",
                  "text",
                  ",\"content_index\":0,\"logprobs\":[]"},
  reasoning_form = {"reasoning",
                    "rs",
                    "reasoning_text",
                    "response.reasoning_text.delta",
                    "response.reasoning_text.done",
                    "text",
                    ",\"content_index\":0"},
  call_form = {"function_call",
               "fc",
               NULL,
               "response.function_call_arguments.delta",
               "response.function_call_arguments.done",
               "arguments",
               ""};

static void state_destroy(struct api_state *base)
{
    struct response_state *state = (struct response_state *)base;
    record_release(state->record);
    buffer_free(&state->namespaced);
    buffer_free(&state->text);
    json_decref(state->call);
    free(state);
}

struct response_state *response_state_create(struct record *record)
{
    struct response_state *state = alloc_zeroed(1, sizeof *state);
    state->base.destroy = state_destroy;
    state->record = record;
    return state;
}

/* The earlier records count too, since the request keeps them alive if the store evicts them. */
void response_state_measure(struct response_state *state)
{
    const struct record *previous = state->record->previous;
    state->base.bytes = sizeof *state + record_bytes(state->record) + state->namespaced.capacity +
                        state->text.capacity + (previous ? previous->chain_bytes : 0);
}

static struct response_state *state_of(const struct reply_writer *writer)
{
    return (struct response_state *)writer->reply->state;
}

/* ---- Items ---- */

#define ITEM_ID_FORMAT "%s_%s_%zu"
#define ITEM_ID(state) \
    (state)->form->id_prefix, (state)->record->id, record_item_count((state)->record)

static json_t *part_make(const struct response_state *state)
{
    json_t *part = alloc_check(json_pack("{ss so}", "type", state->form->part_type, "text",
                                         json_string_lossy(state->text.bytes, state->text.size)));
    if (state->form == &message_form)
        json_object_update_new(part, json_pack("{s[] s[]}", "annotations", "logprobs"));
    return part;
}

/* The open item, as it is now. */
static json_t *item_make(const struct response_state *state, const char *status)
{
    json_t *item =
        alloc_check(json_pack("{so ss ss}", "id", json_sprintf(ITEM_ID_FORMAT, ITEM_ID(state)),
                              "type", state->form->type, "status", status));
    if (state->form == &call_form) {
        json_object_update(item, state->call);
        json_object_set_new(item, "arguments",
                            json_string_lossy(state->text.bytes, state->text.size));
        return item;
    }
    json_object_update_new(item, state->form == &message_form
                                     ? json_pack("{ss}", "role", "assistant")
                                     : json_pack("{s[]}", "summary"));
    bool has_part = strcmp(status, "in_progress") != 0;
    json_object_set_new(item, "content", json_pack("[o*]", has_part ? part_make(state) : NULL));
    return item;
}

/* ---- Events ---- */

static void event_begin(struct reply_writer *writer, const char *type)
{
    reply_plan_event(writer, type);
    json_plan_literal(&writer->json, ",\"sequence_number\":%" PRIu64,
                      state_of(writer)->event_count++);
}

static void response_event(struct reply_writer *writer, const char *type)
{
    event_begin(writer, type);
    json_plan_literal(&writer->json, ",\"response\":");
    record_write(&writer->json.literals, state_of(writer)->record);
    reply_plan_event_end(writer);
}

/* Releases `item`. */
static void item_event(struct reply_writer *writer, const char *type, json_t *item)
{
    event_begin(writer, type);
    json_plan_literal(&writer->json, ",\"output_index\":%zu,\"item\":",
                      record_item_count(state_of(writer)->record));
    json_plan_value(&writer->json, item);
    reply_plan_event_end(writer);
}

/* Plans an event about the open item's content, up to the value of its last member, `key`. */
static void content_event_begin(struct reply_writer *writer, const char *type, const char *members,
                                const char *key)
{
    const struct response_state *state = state_of(writer);
    event_begin(writer, type);
    json_plan_literal(&writer->json,
                      ",\"item_id\":\"" ITEM_ID_FORMAT "\",\"output_index\":%zu%s,\"%s\":",
                      ITEM_ID(state), record_item_count(state->record), members, key);
}

static void part_event(struct reply_writer *writer, const char *type)
{
    if (!state_of(writer)->form->part_type)
        return;
    content_event_begin(writer, type, ",\"content_index\":0", "part");
    json_plan_value(&writer->json, part_make(state_of(writer)));
    reply_plan_event_end(writer);
}

static void item_close(struct reply_writer *writer, bool is_cut)
{
    struct response_state *state = state_of(writer);
    const struct item_form *form = state->form;
    if (!form)
        return;
    bool is_whole =
        form == &call_form ? json_object_is_closed(state->text.bytes, state->text.size) : !is_cut;
    json_t *item = item_make(state, is_whole ? "completed" : "incomplete");
    if (writer->reply->options.is_streamed) {
        content_event_begin(writer, form->done_event, form->text_members, form->text_key);
        json_plan_value(&writer->json, json_string_lossy(state->text.bytes, state->text.size));
        reply_plan_event_end(writer);
        part_event(writer, "response.content_part.done");
        item_event(writer, "response.output_item.done", json_incref(item));
    }
    record_add_item(state->record, item);
    buffer_free(&state->text);
    state->form = NULL;
}

static void item_open(struct reply_writer *writer, const struct item_form *form)
{
    struct response_state *state = state_of(writer);
    state->form = form;
    state->has_answer |= form != &reasoning_form;
    if (writer->reply->options.is_streamed) {
        item_event(writer, "response.output_item.added", item_make(state, "in_progress"));
        part_event(writer, "response.content_part.added");
    }
}

static void call_open(struct reply_writer *writer, troupe_part part)
{
    struct response_state *state = state_of(writer);
    item_close(writer, false);
    json_decref(state->call);
    state->call = tool_name_split(&state->namespaced, part.text);
    json_object_set_new(state->call, "call_id",
                        json_string_lossy(part.call_id, strlen(part.call_id)));
    item_open(writer, &call_form);
}

static void text_add(struct reply_writer *writer, const struct item_form *form, troupe_part part)
{
    struct response_state *state = state_of(writer);
    if (state->form != form) {
        item_close(writer, false);
        item_open(writer, form);
    }
    buffer_append(&state->text, part.text, part.text_size);
    if (writer->reply->options.is_streamed) {
        content_event_begin(writer, form->delta_event, form->text_members, "delta");
        json_plan_string(&writer->json, part.text, part.text_size);
        reply_plan_event_end(writer);
    }
}

/* ---- The response ---- */

/* Sets the members that change as the response goes on. Releases `changes`. */
static void outcome_set(const struct reply_writer *writer, const char *status, json_t *changes)
{
    const struct api_reply *reply = writer->reply;
    const struct response_state *state = state_of(writer);
    json_t *members = alloc_check(json_pack(
        "{sI so ss sb sn sn sn sn}", "created_at", (json_int_t)reply->created, "model",
        json_string_lossy(reply->context.model, strlen(reply->context.model)), "status", status,
        "store", state->store != NULL, "completed_at", "error", "incomplete_details", "usage"));
    json_object_update_new(members, changes);
    record_set_members(&state->record->outcome, members);
}

static json_t *usage_make(const troupe_usage *usage)
{
    return alloc_check(json_pack(
        "{sI s{sI si} sI s{sI} sI}", "input_tokens", (json_int_t)usage->prompt_tokens,
        "input_tokens_details", "cached_tokens", (json_int_t)usage->cached_tokens,
        "cache_write_tokens", 0, "output_tokens", (json_int_t)usage->output_tokens,
        "output_tokens_details", "reasoning_tokens", (json_int_t)usage->reasoning_tokens,
        "total_tokens", (json_int_t)usage->prompt_tokens + (json_int_t)usage->output_tokens));
}

static void final_outcome_set(const struct reply_writer *writer, bool is_cut)
{
    json_t *usage = usage_make(&writer->reply->usage);
    if (is_cut)
        outcome_set(writer, "incomplete",
                    json_pack("{so s{ss}}", "usage", usage, "incomplete_details", "reason",
                              "max_output_tokens"));
    else
        outcome_set(writer, "completed",
                    json_pack("{so sI}", "usage", usage, "completed_at", (json_int_t)time(NULL)));
}

void response_begin(struct reply_writer *writer)
{
    if (!writer->reply->options.is_streamed)
        return;
    outcome_set(writer, "in_progress", json_object());
    response_event(writer, "response.created");
    response_event(writer, "response.in_progress");
}

void response_delta(struct reply_writer *writer)
{
    for (size_t i = 0; i < output_buffer_part_count(&writer->output); i++) {
        troupe_part part = output_buffer_part(&writer->output, i);
        if (part.kind == TROUPE_PART_CALL)
            call_open(writer, part);
        else if (part.kind == TROUPE_PART_ARGUMENTS)
            text_add(writer, &call_form, part);
        else if (part.kind == TROUPE_PART_REASONING)
            text_add(writer, &reasoning_form, part);
        else if (part.kind == TROUPE_PART_TEXT)
            text_add(writer, &message_form, part);
    }
    response_state_measure(state_of(writer));
}

/* The response is stored before it is sent, so a client that has it can always name it. */
void response_end(struct reply_writer *writer)
{
    struct response_state *state = state_of(writer);
    bool wants_output = !writer->reply->options.has_no_output;
    bool is_cut = wants_output && writer->finish.reason == TROUPE_FINISH_LENGTH;
    item_close(writer, is_cut);
    /* Agents ask again, without end, if a complete response has neither a message nor a call. */
    if (wants_output && !is_cut && !state->has_answer) {
        item_open(writer, &message_form);
        item_close(writer, false);
    }
    final_outcome_set(writer, is_cut);
    if (state->store && !response_store_add(state->store, state->key, state->record)) {
        state->store = NULL;
        final_outcome_set(writer, is_cut);
    }
    if (writer->reply->options.is_streamed)
        response_event(writer, is_cut ? "response.incomplete" : "response.completed");
    else
        record_write(&writer->json.literals, state->record);
    state->has_ended = true;
    response_state_measure(state);
}

/* OpenAI's SDKs raise an exception for an event that has an "error" member. The Codex CLI reads
 * only response.failed. */
void response_error(struct reply_writer *writer)
{
    struct response_state *state = state_of(writer);
    const struct failure *failure = writer->reply->failure;
    json_t *body = openai_error_body(failure);
    json_t *error = json_object_get(body, "error");
    json_t *message = json_object_get(error, "message");
    event_begin(writer, "error");
    static const char *const repeated[] = {"code", "message", "param"};
    for (size_t i = 0; i < sizeof repeated / sizeof *repeated; i++) {
        json_plan_literal(&writer->json, ",\"%s\":", repeated[i]);
        json_plan_value(&writer->json, json_incref(json_object_get(error, repeated[i])));
    }
    json_plan_literal(&writer->json, ",\"error\":");
    json_plan_value(&writer->json, json_incref(error));
    reply_plan_event_end(writer);
    /* A record that has ended may be in the store, and must not change. */
    if (!state->has_ended) {
        const char *code = failure->status == TROUPE_BUSY ? "rate_limit_exceeded" : "server_error";
        state->store = NULL;
        outcome_set(writer, "failed",
                    json_pack("{s{ss sO}}", "error", "code", code, "message", message));
        response_event(writer, "response.failed");
    }
    json_decref(body);
}
