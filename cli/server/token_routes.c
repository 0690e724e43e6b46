/* Each route parses its body in one step, and makes its whole response in a second. A chat template
 * may make a text of any size, so the second step is limited to the memory that it was charged. If
 * it needs more, it runs again with a larger charge. The charge also decides which worker runs the
 * step. */
#include "cli/server/token_routes.h"

#include <event2/buffer.h>
#include <string.h>
#include <sys/param.h>

#include "cli/api/chat/chat.h"
#include "cli/api/messages/messages.h"
#include "cli/api/responses/responses.h"
#include "cli/base/json_writer.h"
#include "cli/http/response.h"
#include "cli/server/call_limit.h"

enum {
    PIECE_BYTES = 64 << 10,
    ESCAPE_BYTES = 6, /* the longest JSON escape for one byte */
    MIN_WORK_BYTES = 64 << 10,
    RETRY_GROWTH = 4,
};

static const troupe_tokenizer *tokenizer_of(const struct post_request *post)
{
    return troupe_engine_tokenizer(post->server->session->engine);
}

static bool tokenizer_check(struct post_request *post)
{
    return tokenizer_of(post) ||
           fail(&post->failure, TROUPE_UNSUPPORTED, "this model has no tokenizer.json");
}

static void response_plan(struct post_request *post, post_step_fn *step, size_t bytes)
{
    bytes = MAX(bytes, MIN_WORK_BYTES);
    post->step_workers = post->server->token_workers;
    post_continue(post, step, bytes, bytes);
}

/* The last try gets all the memory that one request may have. Needing more than that is refused. */
static void retry_plan(struct post_request *post, post_step_fn *step, size_t wanted_bytes)
{
    size_t max_bytes = budget_request_limit(&post->server->budget) - post_bytes(post);
    size_t grown_bytes = MIN(RETRY_GROWTH * post->step_work_bytes, max_bytes);
    response_plan(post, step, MAX(grown_bytes, wanted_bytes));
}

/* False on failure. True with a NULL prompt if `step` is to run again, with more memory. */
static bool prompt_make(struct post_request *post, post_step_fn *step, troupe_prompt **prompt)
{
    troupe_error *error;
    call_limit_begin(post->step_work_bytes);
    troupe_status status =
        troupe_tokenize(tokenizer_of(post), &post->parsed->request, prompt, &error);
    size_t wanted_bytes = call_limit_end();
    if (status == TROUPE_OK)
        return true;
    if (wanted_bytes == 0)
        return fail_with(&post->failure, error);
    troupe_error_release(error);
    retry_plan(post, step, wanted_bytes);
    return true;
}

static void response_write(struct post_request *post, struct json_writer *writer)
{
    post->response = alloc_check(evbuffer_new());
    struct buffer piece = {0};
    for (bool is_whole = false; !is_whole; buffer_remove(&piece, 0, piece.size)) {
        is_whole = json_writer_run(writer, &piece, PIECE_BYTES);
        alloc_check(evbuffer_add(post->response, piece.bytes, piece.size) == 0 ? post : NULL);
    }
    buffer_free(&piece);
}

static void response_send(struct post_request *post, struct connection *connection)
{
    connection_respond_buffer(connection, post->response);
}

static void tokens_plan(struct json_writer *writer, const troupe_prompt *prompt,
                        const troupe_info *info)
{
    json_plan_literal(writer,
                      "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":", prompt->token_count,
                      info->max_context);
    json_plan_tokens(writer, prompt->tokens, prompt->token_count);
    json_plan_literal(writer, "}");
}

static bool tokens_respond(struct post_request *post)
{
    troupe_prompt *prompt;
    if (!prompt_make(post, tokens_respond, &prompt))
        return fail_renamed(post->route->api ? post->route->api : &chat_api, &post->parsed->origins,
                            &post->failure);
    if (!prompt)
        return true;
    struct json_writer writer = {0};
    if (post->route->api)
        post->route->api->count(&writer, prompt->token_count);
    else
        tokens_plan(&writer, prompt, post->server->session->info);
    response_write(post, &writer);
    troupe_prompt_release(prompt);
    return true;
}

static bool tokenizing_plan(struct post_request *post)
{
    if (post->parsed->is_list)
        return fail_field(&post->failure, "prompt", "give one prompt");
    struct request_size size = post->parsed->size;
    size_t bytes =
        post_tokenizing_bytes(size.prompt_bytes + size.shared_bytes) + 2 * size.tree_bytes;
    response_plan(post, tokens_respond, bytes);
    return true;
}

static bool tokenize_read(struct post_request *post, json_t *body)
{
    return tokenizer_check(post) &&
           (post->route->api ? post_parse_api(post, body) : post_parse(post, body)) &&
           tokenizing_plan(post);
}

static bool tokens_refuse(struct post_request *post)
{
    return fail_field(&post->failure, "tokens", "tokens must be a list of this model's token ids");
}

static void text_write(struct post_request *post, const char *text, size_t size)
{
    struct json_writer writer = {0};
    json_plan_literal(&writer, "{\"prompt\":");
    json_plan_string(&writer, text, size);
    json_plan_literal(&writer, "}");
    response_write(post, &writer);
}

static bool text_respond(struct post_request *post)
{
    troupe_prompt *prompt;
    if (!prompt_make(post, text_respond, &prompt))
        return post->failure.status == TROUPE_INVALID && tokens_refuse(post);
    if (prompt)
        text_write(post, prompt->text, prompt->text_size);
    troupe_prompt_release(prompt);
    return true;
}

/* The memory for the text as it grows, its packed copy and its JSON, and for two copies of the
 * tokens. */
static size_t spelling_bytes(const struct post_request *post)
{
    const troupe_request *request = &post->parsed->request;
    size_t bytes = 0;
    for (size_t i = 0; i < request->prompt_token_count; i++) {
        size_t size;
        troupe_token_bytes(tokenizer_of(post), request->prompt_tokens[i], &size);
        bytes += (1 + ESCAPE_BYTES) * size + 2 * sizeof(int32_t);
    }
    return bytes;
}

/* Special tokens are always spelt. */
static bool detokenize_check_fields(json_t *body, struct failure *failure)
{
    const char *name;
    json_t *value;
    json_object_foreach(body, name, value)
    {
        bool is_neutral = strcmp(name, "skip_special_tokens") == 0 && json_is_false(value);
        if (!json_is_null(value) && !is_neutral && strcmp(name, "tokens") != 0 &&
            strcmp(name, "model") != 0)
            return fail_field(failure, name, "the field \"%.60s\" is not supported here", name);
    }
    return true;
}

static bool detokenize_read(struct post_request *post, json_t *body)
{
    json_t *tokens = json_object_get(body, "tokens");
    if (!tokenizer_check(post) || !detokenize_check_fields(body, &post->failure))
        return false;
    if (!json_is_array(tokens))
        return tokens_refuse(post);
    if (json_array_size(tokens) == 0) {
        text_write(post, "", 0);
        return true;
    }
    json_object_set(body, "prompt", tokens);
    json_object_del(body, "tokens");
    if (!post_parse(post, body) || post->parsed->is_list)
        return tokens_refuse(post);
    response_plan(post, text_respond, spelling_bytes(post));
    return true;
}

/* With an API, tokenize_read parses that API's body, and responds with its count. */
const struct post_route route_tokenize = {tokenize_read, response_send, NULL};
const struct post_route route_messages_count = {tokenize_read, response_send, &messages_api};
const struct post_route route_detokenize = {detokenize_read, response_send, NULL};
const struct post_route route_responses_count = {tokenize_read, response_send, &responses_api};
