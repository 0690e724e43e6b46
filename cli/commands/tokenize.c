/* `troupe tokenize`: prints what the model would be given for each request. */
#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/commands/commands.h"
#include "cli/commands/lines.h"
#include "cli/commands/session.h"
#include "cli/hub/hub.h"

static json_t *tokenize_record(const troupe_tokenizer *tokenizer, const struct record *record,
                               struct line_origin *origin, struct failure *failure)
{
    struct api_request parsed;
    if (!line_parse(record, (struct line_defaults){0}, origin, &parsed, failure))
        return NULL;
    if (parsed.options.prompt_count > 1) {
        api_request_free(&parsed);
        (void)fail_field(failure, "prompt", "give one prompt on each line");
        return NULL;
    }
    troupe_prompt *prompt;
    troupe_error *error;
    interrupt_set_abrupt(true);
    troupe_status status = troupe_tokenize(tokenizer, &parsed.request, &prompt, &error);
    interrupt_set_abrupt(false);
    api_request_free(&parsed);
    if (status != TROUPE_OK) {
        fail_with(failure, error);
        return NULL;
    }
    json_t *body =
        json_pack("{so so}", "tokens", json_token_array(prompt->tokens, prompt->token_count),
                  "text", json_string_lossy(prompt->text, prompt->text_size));
    troupe_prompt_release(prompt);
    return body;
}

static bool tokenize_input(const troupe_tokenizer *tokenizer, struct records *records,
                           struct failure *failure)
{
    struct line_tally tally = {0};
    while (!records->input.has_ended) {
        if (!records_fill(records, failure))
            return false;
        struct record record;
        while (records_take(records, &record)) {
            struct failure cause;
            struct line_origin origin;
            json_t *body = tokenize_record(tokenizer, &record, &origin, &cause);
            SCOPED char *text =
                body ? line_answer(&origin, body) : line_tally_fail(&tally, &origin, &cause);
            line_origin_free(&origin);
            if (!console_write_line(text, failure))
                return false;
        }
    }
    return line_tally_check(&tally, failure);
}

static bool open_tokenizer(const struct settings *settings, troupe_tokenizer **tokenizer,
                           struct failure *failure)
{
    SCOPED char *folder = hub_resolve(settings->options.model, NEED_TOKENIZER, failure);
    if (!folder)
        return false;
    troupe_options options = session_options(settings, folder);
    troupe_error *error;
    return troupe_tokenizer_open(&options, tokenizer, &error) == TROUPE_OK ||
           session_fail(failure, error);
}

static bool tokenize(const struct settings *settings, struct failure *failure)
{
    struct records records;
    if (!line_records_open(&records, settings->operand, failure))
        return false;
    troupe_tokenizer *tokenizer = NULL;
    bool ok = open_tokenizer(settings, &tokenizer, failure) &&
              tokenize_input(tokenizer, &records, failure);
    troupe_tokenizer_close(tokenizer);
    records_close(&records);
    return ok;
}

const struct command command_tokenize = {
    .name = "tokenize",
    .operand = "FILE",
    .summary = "Print the tokens and rendered prompt of each request",
    .details =
        "It reads the same lines as `troupe batch`, from FILE or stdin, and needs no weights.",
    .groups = GROUP_CHAT | GROUP_GENERAL,
    .run = tokenize,
};
