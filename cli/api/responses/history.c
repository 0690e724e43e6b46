/* Follows previous_response_id and item references. Once the memory that they need is more than was
 * charged, the rest are only measured. */
#include "cli/api/responses/history.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/responses/store.h"
#include "cli/api/translation.h"
#include "cli/http/error.h"

enum {
    TRANSLATION_BYTES = 1 << 10, /* the trees of the chat message or tool that replaces one item */
    OUTPUT_ITEM_BYTES = 3 << 10, /* those, and the tree of an item that this server made */
    COPIES_OF_STORED_TEXT = 6,
};

struct history {
    struct parse_context *context;
    size_t needed_bytes;
};

/* NULL if the text was only measured. */
static json_t *stored_parse(struct history *history, const char *text, size_t size,
                            size_t tree_bytes)
{
    history->needed_bytes += tree_bytes + COPIES_OF_STORED_TEXT * size;
    if (!translation_is_charged(history->context, history->needed_bytes))
        return NULL;
    return alloc_check(json_loadb(text, size, JSON_ALLOW_NUL, NULL));
}

static json_t *input_parse(struct history *history, const struct record *record)
{
    struct json_estimate estimate = {0};
    json_estimate_add(&estimate, record->input.bytes, record->input.size);
    /* The chat messages that are made from the items may be twice as large as they are. */
    return stored_parse(history, record->input.bytes, record->input.size, 3 * estimate.tree_bytes);
}

static json_t *output_parse(struct history *history, const struct record *record, size_t index)
{
    size_t size;
    const char *text = record_item(record, index, &size);
    return stored_parse(history, text, size, OUTPUT_ITEM_BYTES);
}

static void chain_read(struct history *history, json_t *items, const struct record *last)
{
    struct buffer chain = {0};
    for (const void *record = last; record; record = ((const struct record *)record)->previous)
        buffer_append(&chain, &record, sizeof record);
    for (size_t i = chain.size / sizeof(void *); i-- > 0;) {
        const struct record *record = ((const void **)chain.bytes)[i];
        json_t *input = input_parse(history, record);
        json_array_extend(items, input);
        json_decref(input);
        for (size_t j = 0; j < record_item_count(record); j++)
            json_array_append_new(items, output_parse(history, record, j));
    }
    buffer_free(&chain);
}

static bool previous_find(struct record *record, const json_t *body, struct parse_context *context,
                          struct failure *failure)
{
    const char *name = "previous_response_id";
    const json_t *value = json_member(body, name);
    const char *id = json_c_string(value);
    if (json_string_length(value) == 0)
        return true;
    if (!id)
        return fail_field(failure, name, "%s must not hold NUL", name);
    record->previous = response_store_find(context->store, context->key, id);
    if (record->previous)
        return true;
    context->error_status = HTTP_BAD_REQUEST;
    context->error_code = "previous_response_not_found";
    return fail_not_stored(failure, name, id);
}

/* An output item's id is KIND_RECORD_INDEX. The caller releases the result, which may be NULL. */
static struct record *owner_find(const struct parse_context *context, const char *id, size_t *index)
{
    const char *digits = strchr(id, '_');
    const char *number = digits ? strchr(++digits, '_') : NULL;
    if (!number || number - digits != RECORD_ID_DIGITS)
        return NULL;
    char *end;
    *index = strtoul(++number, &end, 10);
    SCOPED char *response_id = alloc_format(RESPONSE_PREFIX "%.*s", RECORD_ID_DIGITS, digits);
    struct record *owner = response_store_find(context->store, context->key, response_id);
    if (owner && end > number && !*end && *index < record_item_count(owner))
        return owner;
    record_release(owner);
    return NULL;
}

static bool is_reference(const json_t *item)
{
    const json_t *type = json_member(item, "type");
    return type ? text_is(type, "item_reference")
                : json_member(item, "id") && !json_member(item, "role");
}

/* Some clients send back only the id of a reasoning item. If that is unknown, nothing is lost that
 * the conversation needs. */
static bool is_bare_reasoning(const json_t *item)
{
    return text_is(json_member(item, "type"), "reasoning") &&
           json_array_size(json_member(item, "content")) == 0;
}

static bool references_resolve(struct history *history, json_t *input, struct failure *failure)
{
    for (size_t i = 0; i < json_array_size(input); i++) {
        const json_t *item = json_array_get(input, i);
        if (!is_reference(item) && !is_bare_reasoning(item))
            continue;
        const char *id = json_c_string(json_member(item, "id"));
        size_t index = 0;
        struct record *owner = id ? owner_find(history->context, id, &index) : NULL;
        if (!owner && is_reference(item)) {
            fail_not_stored(failure, "input", id ? id : "");
            return fail_wrap(failure, "input[%zu]", i);
        }
        json_t *stored = owner ? output_parse(history, owner, index) : NULL;
        if (stored)
            json_array_set_new(input, i, stored);
        record_release(owner);
    }
    return true;
}

static size_t tool_count(const json_t *tools)
{
    size_t count = json_array_size(tools);
    for (size_t i = 0; i < json_array_size(tools); i++)
        count += json_array_size(json_member(json_array_get(tools, i), "tools"));
    return count;
}

static json_t *input_as_list(json_t *body)
{
    json_t *input = json_member(body, "input");
    if (!json_is_array(input))
        json_object_set_new(
            body, "input",
            alloc_check(input ? json_pack("[{ss sO}]", "role", "user", "content", input)
                              : json_array()));
    return json_object_get(body, "input");
}

bool history_gather(json_t *earlier, struct record *record, json_t *body,
                    struct parse_context *context, struct failure *failure)
{
    json_t *input = input_as_list(body);
    size_t count = json_array_size(input) + tool_count(json_member(body, "tools")) +
                   tool_count(json_member(json_member(body, "tool_choice"), "tools"));
    struct history history = {context, count * TRANSLATION_BYTES};
    if (!previous_find(record, body, context, failure) ||
        !references_resolve(&history, input, failure))
        return false;
    chain_read(&history, earlier, record->previous);
    if (!translation_is_charged(context, history.needed_bytes))
        return fail_quietly(failure);
    json_append_value(&record->input, json_incref(input));
    return true;
}
