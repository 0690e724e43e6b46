/* `troupe run`: answers a prompt from the command line or a pipe, or else starts a chat. */
#include <string.h>
#include <unistd.h>

#include "cli/base/input.h"
#include "cli/commands/answer.h"
#include "cli/commands/chat.h"
#include "cli/commands/commands.h"

static bool answer_prompt(struct session *session, void *context, struct failure *failure)
{
    const struct buffer *prompt = context;
    const char *system = session->settings->system;
    if (system && !answer_uses_template(session))
        return fail_usage(failure, "--system needs a chat template, and this model has none");
    if (!prompt->bytes)
        return chat_run(session, failure);
    const troupe_message messages[] = {{"system", system}, {"user", prompt->bytes}};
    struct buffer text = {0};
    bool ok = answer_stream(session, messages + !system, system ? 2 : 1, &text, failure);
    buffer_free(&text);
    return ok;
}

static void drop_last(struct buffer *text, char byte)
{
    if (text->size && text->bytes[text->size - 1] == byte)
        buffer_remove(text, text->size - 1, 1);
}

static bool read_piped_prompt(struct buffer *prompt, struct failure *failure)
{
    if (!input_read_all(NULL, prompt, failure))
        return false;
    if (!prompt->size)
        return fail_usage(failure, "stdin is empty. Give a prompt: troupe run MODEL PROMPT");
    if (strlen(prompt->bytes) != prompt->size)
        return fail(failure, TROUPE_INVALID, "stdin holds a NUL byte, so it is not text");
    /* The line end that echo or an editor adds is no part of the prompt. */
    drop_last(prompt, '\n');
    drop_last(prompt, '\r');
    return true;
}

static bool run(const struct settings *settings, struct failure *failure)
{
    if (settings->raw && settings->system)
        return fail_usage(failure, "--system needs the chat template, which --raw skips");
    struct buffer prompt = {0};
    bool ok = true;
    if (settings->operand && strcmp(settings->operand, "-") != 0)
        buffer_format(&prompt, "%s", settings->operand);
    else if (settings->operand || !isatty(STDIN_FILENO))
        ok = read_piped_prompt(&prompt, failure);
    ok = ok && session_run(settings, answer_prompt, &prompt, failure);
    buffer_free(&prompt);
    return ok;
}

const struct command command_run = {
    .name = "run",
    .operand = "PROMPT",
    .summary = "Stream the answer to a prompt, or chat",
    .details = "Without PROMPT it reads one from a pipe, or chats if stdin is a terminal.",
    .groups = GROUP_ANSWER | GROUP_ENGINE | GROUP_GENERAL,
    .run = run,
};
