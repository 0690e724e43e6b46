/* Each parses in one step, and makes its whole answer in a second. A chat template may make a text
 * of any size, so that step is held to the memory that it was charged, and runs again with more if
 * it needs more. The charge also decides which worker runs the step. */
#include "cli/server/token_routes.h"

#include <event2/buffer.h>
#include <string.h>
#include <sys/param.h>

#include "cli/base/json_writer.h"
#include "cli/server/call_limit.h"

enum {
    PIECE_BYTES = 64 << 10,
    ESCAPE_BYTES = 6, /* the longest that JSON has for a byte */
    LEAST_WORK_BYTES = 64 << 10,
    RETRY_GROWTH = 4,
};

static const troupe_tokenizer *tokenizer_of(const struct intake *intake)
{
    return troupe_engine_tokenizer(intake->server->session->engine);
}

static bool tokenizer_check(struct intake *intake)
{
    return tokenizer_of(intake) ||
           fail(&intake->failure, TROUPE_UNSUPPORTED, "this model has no tokenizer.json");
}

static void answer_plan(struct intake *intake, intake_step_fn *step, size_t bytes)
{
    bytes = MAX(bytes, LEAST_WORK_BYTES);
    intake->step_workers = intake->server->token_workers;
    intake_continue(intake, step, bytes, bytes);
}

/* The last try has all that one request may have. Asking for more than that gets a refusal. */
static void retry_plan(struct intake *intake, intake_step_fn *step, size_t wanted_bytes)
{
    size_t most_bytes = budget_request_limit(&intake->server->budget) - intake_bytes(intake);
    size_t grown_bytes = MIN(RETRY_GROWTH * intake->step_work_bytes, most_bytes);
    answer_plan(intake, step, MAX(grown_bytes, wanted_bytes));
}

/* False on failure. True with a NULL prompt if `step` is to run again, with more memory. */
static bool prompt_make(struct intake *intake, intake_step_fn *step, troupe_prompt **prompt)
{
    troupe_error *error;
    call_limit_begin(intake->step_work_bytes);
    troupe_status status =
        troupe_tokenize(tokenizer_of(intake), &intake->parsed->request, prompt, &error);
    size_t wanted_bytes = call_limit_end();
    if (status == TROUPE_OK)
        return true;
    if (wanted_bytes == 0)
        return fail_with(&intake->failure, error);
    troupe_error_release(error);
    retry_plan(intake, step, wanted_bytes);
    return true;
}

static void answer_write(struct intake *intake, struct json_writer *writer)
{
    intake->answer = heap_check(evbuffer_new());
    struct buffer piece = {0};
    for (bool is_whole = false; !is_whole; buffer_remove(&piece, 0, piece.size)) {
        is_whole = json_writer_run(writer, &piece, PIECE_BYTES);
        heap_check(evbuffer_add(intake->answer, piece.bytes, piece.size) == 0 ? intake : NULL);
    }
    buffer_free(&piece);
}

static void answer_send(struct intake *intake, struct connection *connection)
{
    connection_answer_buffer(connection, intake->answer);
}

static bool tokens_answer(struct intake *intake)
{
    troupe_prompt *prompt;
    if (!prompt_make(intake, tokens_answer, &prompt))
        return false;
    if (!prompt)
        return true;
    struct json_writer writer = {0};
    json_plan_literal(&writer,
                      "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":", prompt->token_count,
                      intake->server->session->info->max_context);
    json_plan_tokens(&writer, prompt->tokens, prompt->token_count);
    json_plan_literal(&writer, "}");
    answer_write(intake, &writer);
    troupe_prompt_release(prompt);
    return true;
}

static bool tokenize_read(struct intake *intake, json_t *body)
{
    /* A prompt gains special tokens and a chat does not, which is also vLLM's default. */
    if (json_object_get(body, "add_special_tokens") ==
        json_boolean(!json_is_array(json_object_get(body, "messages"))))
        json_object_del(body, "add_special_tokens");
    if (!tokenizer_check(intake) || !intake_parse(intake, body, NULL))
        return false;
    if (intake->parsed->is_list)
        return fail_field(&intake->failure, "prompt", "give one prompt");
    struct request_size size = intake->parsed->size;
    size_t bytes =
        intake_tokenizing_bytes(size.prompt_bytes + size.shared_bytes) + 2 * size.tree_bytes;
    answer_plan(intake, tokens_answer, bytes);
    return true;
}

static bool tokens_refuse(struct intake *intake)
{
    return fail_field(&intake->failure, "tokens",
                      "tokens must be a list of this model's token ids");
}

static void text_write(struct intake *intake, const char *text, size_t size)
{
    struct json_writer writer = {0};
    json_plan_literal(&writer, "{\"prompt\":");
    json_plan_string(&writer, text, size);
    json_plan_literal(&writer, "}");
    answer_write(intake, &writer);
}

static bool text_answer(struct intake *intake)
{
    troupe_prompt *prompt;
    if (!prompt_make(intake, text_answer, &prompt))
        return intake->failure.status == TROUPE_INVALID && tokens_refuse(intake);
    if (prompt)
        text_write(intake, prompt->text, prompt->text_size);
    troupe_prompt_release(prompt);
    return true;
}

/* The text as it grows, its packed copy, and its JSON; and likewise the tokens. */
static size_t spelling_bytes(const struct intake *intake)
{
    const troupe_request *request = &intake->parsed->request;
    size_t bytes = 0;
    for (size_t i = 0; i < request->prompt_token_count; i++) {
        size_t size;
        troupe_token_bytes(tokenizer_of(intake), request->prompt_tokens[i], &size);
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

static bool detokenize_read(struct intake *intake, json_t *body)
{
    json_t *tokens = json_object_get(body, "tokens");
    if (!tokenizer_check(intake) || !detokenize_check_fields(body, &intake->failure))
        return false;
    if (!json_is_array(tokens))
        return tokens_refuse(intake);
    if (json_array_size(tokens) == 0) {
        text_write(intake, "", 0);
        return true;
    }
    json_object_set(body, "prompt", tokens);
    json_object_del(body, "tokens");
    if (!intake_parse(intake, body, NULL) || intake->parsed->is_list)
        return tokens_refuse(intake);
    answer_plan(intake, text_answer, spelling_bytes(intake));
    return true;
}

const struct intake_route route_tokenize = {tokenize_read, answer_send};
const struct intake_route route_detokenize = {detokenize_read, answer_send};
