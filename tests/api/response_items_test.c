/* A random chat is spelt as items in a random way, and some of them are put in a chain of stored
 * responses. The request must translate to the same chat. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "cli/api/responses/responses.h"
#include "cli/api/responses/store.h"
#include "tests/simulator/rng.h"

struct sample {
    struct rng rng;
    json_t *messages;
    json_t *items;
    int call_count;
};

static bool coin(struct sample *sample)
{
    return rng_chance(&sample->rng, 50);
}

static json_t *text_make(struct sample *sample)
{
    static const char *const pieces[] = {"a", " ",    "\n", "\"",      "\\",
                                         "é", "🦙", "{}", "<think>", ""};
    struct buffer text = {0};
    for (uint32_t i = rng_between(&sample->rng, 1, 6); i > 0; i--) {
        const char *piece = pieces[rng_between(&sample->rng, 0, 9)];
        buffer_append(&text, piece, *piece ? strlen(piece) : 1);
    }
    json_t *string = json_stringn(text.bytes, text.size);
    buffer_free(&text);
    return string;
}

/* A list of parts, which end at some of the text's newlines. */
static json_t *parts_make(struct sample *sample, const json_t *text, const char *type)
{
    json_t *parts = json_array();
    const char *bytes = json_string_value(text);
    for (size_t start = 0, end = 0; end <= json_string_length(text); end++) {
        if (end < json_string_length(text) && (bytes[end] != '\n' || coin(sample)))
            continue;
        json_array_append_new(
            parts, json_pack("{ss ss%}", "type", type, "text", bytes + start, end - start));
        start = end + 1;
    }
    return parts;
}

static json_t *content_make(struct sample *sample, json_t *text, const char *type)
{
    return coin(sample) ? json_incref(text) : parts_make(sample, text, type);
}

static json_t *message_add(struct sample *sample, const char *role, json_t *content)
{
    json_t *message = json_pack("{ss so?}", "role", role, "content", content);
    json_array_append_new(sample->messages, message);
    return message;
}

static void message_item_add(struct sample *sample, const char *role, json_t *text,
                             const char *type)
{
    json_array_append_new(sample->items,
                          json_pack("{ss* ss so}", "type", coin(sample) ? "message" : NULL, "role",
                                    role, "content", content_make(sample, text, type)));
}

static void reasoning_add(struct sample *sample, json_t *message)
{
    json_t *text = text_make(sample);
    json_object_set_new(message, "reasoning_content", text);
    bool is_summary = coin(sample);
    json_t *item = json_pack("{ss s[{ss ss}]}", "type", "reasoning", "summary", "type",
                             "summary_text", "text", "Only a summary.");
    json_object_set_new(item, is_summary ? "summary" : "content",
                        parts_make(sample, text, is_summary ? "summary_text" : "reasoning_text"));
    json_array_append_new(sample->items, item);
}

static json_t *call_add(struct sample *sample)
{
    SCOPED char *id = alloc_format("call %d", sample->call_count++);
    const char *space = coin(sample) ? "files" : NULL;
    json_t *arguments = text_make(sample);
    json_array_append_new(sample->items,
                          json_pack("{ss ss ss ss* sO ss}", "type", "function_call", "call_id", id,
                                    "name", "read", "namespace", space, "arguments", arguments,
                                    "status", coin(sample) ? "completed" : "incomplete"));
    return json_pack("{ss ss s{ss so}}", "id", id, "type", "function", "function", "name",
                     space ? "files__read" : "read", "arguments", arguments);
}

static void output_add(struct sample *sample, const json_t *call)
{
    json_t *text = text_make(sample);
    json_t *id = json_object_get(call, "id");
    json_object_set(message_add(sample, "tool", text), "tool_call_id", id);
    json_array_append_new(sample->items,
                          json_pack("{ss sO so}", "type", "function_call_output", "call_id", id,
                                    "output", content_make(sample, text, "input_text")));
}

/* Items that add nothing to a chat. */
static void blank_add(struct sample *sample)
{
    json_array_append_new(sample->items,
                          coin(sample) ? json_pack("{ss ss ss}", "type", "reasoning", "id",
                                                   "rs_foreign", "encrypted_content", "gAAAA")
                                       : json_pack("{ss ss ss ss ss}", "type", "function_call",
                                                   "call_id", "cut", "name", "read", "arguments",
                                                   "{\"a", "status", "incomplete"));
}

static void reply_add(struct sample *sample)
{
    uint32_t call_count = rng_between(&sample->rng, 0, 3);
    json_t *text = !call_count || coin(sample) ? text_make(sample) : NULL;
    json_t *message = message_add(sample, "assistant", text);
    if (coin(sample))
        reasoning_add(sample, message);
    uint32_t text_position = rng_between(&sample->rng, 0, call_count);
    json_t *calls = json_array();
    for (uint32_t i = 0; i <= call_count; i++) {
        if (text && i == text_position)
            message_item_add(sample, "assistant", text, "output_text");
        if (rng_chance(&sample->rng, 20))
            blank_add(sample);
        if (i < call_count)
            json_array_append_new(calls, call_add(sample));
    }
    for (uint32_t i = 0; i < call_count; i++)
        output_add(sample, json_array_get(calls, i));
    if (call_count)
        json_object_set(message, "tool_calls", calls);
    json_decref(calls);
}

static void conversation_make(struct sample *sample)
{
    static const char *const roles[] = {"user", "user", "system", "developer"};
    for (uint32_t turn = rng_between(&sample->rng, 1, 8); turn > 0; turn--) {
        const char *role = roles[rng_between(&sample->rng, 0, 3)];
        json_t *text = text_make(sample);
        message_add(sample, role, text);
        message_item_add(sample, role, text, "input_text");
        if (coin(sample))
            reply_add(sample);
    }
}

/* Moves some of the first items to a stored response, and returns its id. */
static json_t *turn_store(struct sample *sample, struct response_store *store,
                          const json_t *previous)
{
    struct record *record = record_create(&(struct failure){0});
    if (previous)
        record->previous = response_store_find(store, 0, json_string_value(previous));
    record_set_preamble(record, json_pack("{s[]}", "tools"));
    json_t *input = json_array();
    bool is_output = false;
    for (; json_array_size(sample->items) && rng_chance(&sample->rng, 80);
         json_array_remove(sample->items, 0)) {
        json_t *item = json_incref(json_array_get(sample->items, 0));
        is_output |= rng_chance(&sample->rng, 30);
        if (is_output)
            record_add_item(record, item);
        else
            json_array_append_new(input, item);
    }
    json_append_value(&record->input, input);
    cr_assert(response_store_add(store, 0, record));
    json_t *id = json_sprintf(RESPONSE_PREFIX "%s", record->id);
    record_release(record);
    return id;
}

/* Replaces some items by references to the output of another stored response. */
static void references_make(struct sample *sample, struct response_store *store)
{
    struct record *record = record_create(&(struct failure){0});
    for (size_t i = 0; i < json_array_size(sample->items); i++) {
        if (!rng_chance(&sample->rng, 20))
            continue;
        json_t *id = json_sprintf("msg_%s_%zu", record->id, record_item_count(record));
        record_add_item(record, json_incref(json_array_get(sample->items, i)));
        json_array_set_new(
            sample->items, i,
            json_pack("{ss* so}", "type", coin(sample) ? "item_reference" : NULL, "id", id));
    }
    cr_assert(response_store_add(store, 0, record));
    record_release(record);
}

/* Parses as the server does: again, with more memory, if that is wanted. */
static json_t *messages_of(const json_t *body, struct response_store *store, int *retries)
{
    struct parse_context context = {.store = store};
    struct api_request parsed = {0};
    struct failure failure;
    for (;; ++*retries) {
        json_t *copy = json_deep_copy(body);
        bool is_parsed = responses_api.parse(&parsed, copy, &context, &failure);
        json_decref(copy);
        if (is_parsed)
            break;
        cr_assert(context.wanted_bytes > 0 && context.spare_bytes == 0, "%s", failure.message);
        context.spare_bytes = context.wanted_bytes;
    }
    json_t *messages = json_loads(parsed.request.messages_json, JSON_ALLOW_NUL, NULL);
    api_request_free(&parsed);
    return messages;
}

Test(response_items, any_spelling_of_a_chat_translates_to_that_chat)
{
    int retries = 0;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        struct sample sample = {.rng.seed = seed, .messages = json_array(), .items = json_array()};
        struct response_store *store = response_store_create(SIZE_MAX, 1);
        json_t *body = json_pack("{sO}", "input", sample.items);
        if (coin(&sample)) {
            json_object_set_new(body, "instructions", text_make(&sample));
            message_add(&sample, "system", json_incref(json_object_get(body, "instructions")));
        }
        conversation_make(&sample);
        while (rng_chance(&sample.rng, 70))
            json_object_set_new(
                body, "previous_response_id",
                turn_store(&sample, store, json_object_get(body, "previous_response_id")));
        references_make(&sample, store);

        json_t *messages = messages_of(body, store, &retries);
        cr_assert(json_equal(messages, sample.messages), "seed %d: %s\nis not\n%s", (int)seed,
                  json_dumps(messages, 0), json_dumps(sample.messages, 0));
        json_decref(messages);
        json_decref(body);
        json_decref(sample.items);
        json_decref(sample.messages);
        response_store_destroy(store);
    }
    cr_assert(retries > 10, "some conversations must be long enough to need more memory");
}
