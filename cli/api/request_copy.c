/* Copies a request's strings into one block, and measures the request. */
#include "cli/api/request_copy.h"

#include <string.h>

#include "cli/base/alloc.h"

/* If `block` is NULL, it only counts the bytes. */
static void string_move(const char **string, char *block, size_t *used)
{
    if (!*string)
        return;
    size_t size = strlen(*string) + 1;
    if (block)
        *string = memcpy(block + *used, *string, size);
    *used += size;
}

static size_t strings_move(struct api_request *parsed, char *block)
{
    troupe_request *request = &parsed->request;
    size_t used = 0;
    string_move(&request->cache_salt, block, &used);
    string_move(&request->tool_name, block, &used);
    string_move(&request->regex, block, &used);
    for (size_t i = 0; i < request->allowed_tool_count; i++)
        string_move(&parsed->allowed_tools[i], block, &used);
    for (size_t i = 0; i < request->stop_count; i++)
        string_move(&parsed->stop[i], block, &used);
    for (size_t i = 0; i < request->one_of_count; i++)
        string_move(&parsed->one_of[i], block, &used);
    return used;
}

static struct request_size request_measure(const struct api_request *parsed, size_t string_bytes)
{
    enum {
        POINTER_AND_PADDING = 24,
        STOP_TABLE_BYTES = 8, /* in the engine, for each byte of a stop string */
    };
    const troupe_request *request = &parsed->request;
    struct request_size size = {
        .shared_bytes =
            string_bytes +
            (request->one_of_count + request->allowed_tool_count) * POINTER_AND_PADDING +
            request->logit_bias_count * 2 * sizeof *request->logit_biases,
    };
    for (size_t i = 0; i < request->stop_count; i++)
        size.shared_bytes += STOP_TABLE_BYTES * strlen(request->stop[i]);
    const char *const texts[] = {request->messages_json, request->tools_json,
                                 request->template_kwargs_json, request->json_schema};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        size_t length = texts[i] ? strlen(texts[i]) : 0;
        struct json_estimate estimate = {0};
        json_estimate_add(&estimate, texts[i], length);
        size.shared_bytes += length;
        size.tree_bytes += estimate.tree_bytes;
    }
    for (uint32_t i = 0; parsed->prompts && i < parsed->options.prompt_count; i++) {
        const struct request_prompt *prompt = &parsed->prompts[i];
        size.prompt_bytes +=
            sizeof *prompt + prompt->count * (prompt->text ? 1 : sizeof *prompt->tokens);
    }
    return size;
}

void request_detach(struct api_request *parsed)
{
    size_t string_bytes = strings_move(parsed, NULL);
    parsed->strings = alloc_zeroed(string_bytes, 1);
    strings_move(parsed, parsed->strings);
    parsed->size = request_measure(parsed, string_bytes);
    parsed->body = NULL;
}
