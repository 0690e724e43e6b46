/* The input is a body, which every HTTP API parses. A refusal has a message, and the JSON that an
 * accepted body is translated to can be parsed. */
#include <string.h>

#include "cli/api/chat/chat.h"
#include "cli/api/completions/completions.h"
#include "cli/api/messages/messages.h"
#include "cli/api/mii/mii.h"
#include "cli/api/responses/events.h"
#include "cli/api/responses/responses.h"
#include "tests/fuzz/fuzz.h"

/* Holds one response, whose id is all zeros. */
static struct response_store *store_create(void)
{
    struct record *record = record_create(&(struct failure){0});
    memset(record->id, '0', RECORD_ID_DIGITS);
    buffer_append_text(&record->input, "[{\"role\": \"user\", \"content\": \"Hi\"}]");
    record_set_preamble(record, json_pack("{sn s[]}", "instructions", "tools"));
    record_add_item(record, json_pack("{ss ss}", "type", "reasoning", "content", "Hm."));
    record_add_item(record, json_pack("{ss ss ss ss}", "type", "function_call", "call_id", "c",
                                      "name", "f", "arguments", "{}"));
    struct response_store *store = response_store_create(SIZE_MAX, 1);
    REQUIRE(response_store_add(store, 0, record));
    record_release(record);
    return store;
}

static void json_require(const char *text, json_type type)
{
    if (!text)
        return;
    json_error_t error;
    json_t *value = json_loads(text, JSON_ALLOW_NUL, &error);
    /* Translation may nest a value more deeply than the body did, and the library refuses that. */
    REQUIRE(value ? json_typeof(value) == type
                  : json_error_code(&error) == json_error_stack_overflow);
    json_decref(value);
}

static void parsed_check(const struct api *api, const struct api_request *parsed)
{
    const troupe_request *request = &parsed->request;
    REQUIRE(!!request->messages_json + !!request->prompt + !!request->prompt_tokens == 1);
    json_require(request->messages_json, JSON_ARRAY);
    json_require(request->tools_json, JSON_ARRAY);
    json_require(request->template_kwargs_json, JSON_OBJECT);
    if (api != &responses_api)
        return;
    REQUIRE(parsed->options.choices == 1);
    struct buffer response = {0};
    record_write(&response, ((const struct response_state *)parsed->state)->record);
    json_require(response.bytes, JSON_OBJECT);
    buffer_free(&response);
}

static void body_parse(const struct api *api, const char *text, size_t size,
                       struct parse_context *context)
{
    struct failure failure = {0};
    struct api_request parsed = {0};
    json_t *body = json_parse_object(text, size, &failure);
    bool is_parsed = body && api->parse(&parsed, body, context, &failure);
    json_decref(body);
    if (is_parsed)
        parsed_check(api, &parsed);
    else
        REQUIRE(failure.message[0] || context->wanted_bytes > context->spare_bytes);
    api_request_free(&parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct api *apis[] = {&chat_api, &completions_api, &responses_api, &messages_api,
                                &mii_api};
    static const troupe_info info = {.max_context = 4096, .vocabulary = 1000};
    struct response_store *store = store_create();
    for (size_t i = 0; i < sizeof apis / sizeof *apis; i++) {
        struct parse_context context = {.info = &info, .store = store};
        body_parse(apis[i], (const char *)data, size, &context);
        context.spare_bytes = context.wanted_bytes;
        if (context.spare_bytes)
            body_parse(apis[i], (const char *)data, size, &context);
    }
    response_store_destroy(store);
    return 0;
}
