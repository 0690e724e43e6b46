/* `troupe run`: answers a prompt from the command line or a pipe, or else starts a chat. */
#include <string.h>
#include <unistd.h>

#include "cli/base/input.h"
#include "cli/commands/answer.h"
#include "cli/commands/chat.h"
#include "cli/commands/commands.h"

static bool wants_chat(const struct settings *settings)
{
    return !settings->operand && isatty(STDIN_FILENO);
}

static bool converse(struct session *session, void *messages, struct failure *failure)
{
    if (session->settings->system && !answer_uses_template(session))
        return fail_usage(failure, "--system needs a chat template, and this model has none");
    if (wants_chat(session->settings))
        return chat_run(session, messages, failure);
    struct buffer text = {0};
    bool ok = answer_stream(session, messages, &text, failure);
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
    /* The line end that echo or an editor adds is no part of the prompt. */
    drop_last(prompt, '\n');
    drop_last(prompt, '\r');
    return true;
}

static bool add_prompt(json_t *messages, const char *operand, struct failure *failure)
{
    if (operand && strcmp(operand, "-") != 0)
        return conversation_add(messages, "user", operand, strlen(operand), failure);
    struct buffer prompt = {0};
    bool ok = read_piped_prompt(&prompt, failure) &&
              conversation_add(messages, "user", prompt.bytes, prompt.size, failure);
    buffer_free(&prompt);
    return ok;
}

static bool run(const struct settings *settings, struct failure *failure)
{
    const char *system = settings->system;
    if (settings->raw && system)
        return fail_usage(failure, "--system needs the chat template, which --raw skips");
    json_t *messages = alloc_check(json_array());
    bool ok = (!system || conversation_add(messages, "system", system, strlen(system), failure)) &&
              (wants_chat(settings) || add_prompt(messages, settings->operand, failure)) &&
              session_run(settings, converse, messages, failure);
    json_decref(messages);
    return ok;
}

const struct command command_run = {
    .name = "run",
    .operand = "PROMPT",
    .summary = "Stream the answer to a prompt, or chat",
    .details = "Without PROMPT it reads one from a pipe, or chats if stdin is a terminal.\n"
               "In a chat, Ctrl-C stops an answer, Ctrl-D leaves, and /help lists the commands.\n"
               "Sampling defaults to the model's own, with a random seed.",
    .groups = GROUP_PROMPT | GROUP_ANSWER | GROUP_SAMPLING | GROUP_SEED | GROUPS_OPENING |
              GROUP_LAUNCH | GROUP_GENERAL,
    .run = run,
};
