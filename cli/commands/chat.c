/* Alternates between the user and the model, and keeps as many turns as the context holds. */
#include "cli/commands/chat.h"

#include <signal.h>
#include <string.h>

#include "cli/base/console.h"
#include "cli/base/line_editor.h"
#include "cli/base/wait.h"
#include "cli/commands/answer.h"

#define HELP                                                  \
    "/clear  forgets the conversation, except for --system\n" \
    "/bye    leaves, as Ctrl-D does\n"                        \
    "/help   shows this\n"                                    \
    "Ctrl-C stops an answer. A pasted block is one turn.\n"

struct chat {
    struct session *session;
    json_t *messages;
    size_t first_turn;
};

/* Drops the oldest turns until the chat fits. They are forgotten only if the answer then
 * succeeds. */
static bool answer_with_what_fits(struct chat *chat, struct buffer *text, struct failure *failure)
{
    json_t *shown = alloc_check(json_copy(chat->messages));
    bool ok = answer_stream(chat->session, shown, text, failure);
    while (!ok && failure->status == TROUPE_TOO_LONG &&
           json_array_size(shown) > chat->first_turn + 1) {
        json_array_remove(shown, chat->first_turn); /* a question */
        json_array_remove(shown, chat->first_turn); /* and its answer */
        ok = answer_stream(chat->session, shown, text, failure);
    }
    size_t dropped = json_array_size(chat->messages) - json_array_size(shown);
    if (ok && dropped) {
        console_log(TROUPE_LOG_WARNING,
                    "the context is full, so the oldest %zu messages are forgotten", dropped);
        json_array_clear(chat->messages);
        json_array_extend(chat->messages, shown);
    }
    json_decref(shown);
    return ok;
}

/* Whether the chat can go on after a turn has failed. */
static bool recover(const struct chat *chat, const struct failure *failure)
{
    if (interrupt_signal() == SIGINT) {
        interrupt_clear();
        fputc('\n', stderr);
        return true;
    }
    if (failure->status == TROUPE_CANCELLED || failure->status == TROUPE_SYSTEM ||
        troupe_health(chat->session->engine, NULL) != TROUPE_OK)
        return false;
    console_log(TROUPE_LOG_ERROR, "%s", failure->message);
    return true;
}

static bool take_turn(struct chat *chat, const char *line, struct failure *failure)
{
    if (!conversation_add(chat->messages, "user", line, strlen(line), failure))
        return recover(chat, failure);
    struct buffer text = {0};
    bool was_answered = answer_with_what_fits(chat, &text, failure);
    bool is_remembered =
        (was_answered || text.size) && answer_uses_template(chat->session) &&
        conversation_add(chat->messages, "assistant", text.bytes, text.size, failure);
    if (!is_remembered)
        json_array_remove(chat->messages, json_array_size(chat->messages) - 1);
    buffer_free(&text);
    return was_answered || recover(chat, failure);
}

static void turns_forget(struct chat *chat)
{
    while (json_array_size(chat->messages) > chat->first_turn)
        json_array_remove(chat->messages, json_array_size(chat->messages) - 1);
    fputs("The conversation is cleared.\n", stderr);
}

/* Any other text that starts with a slash is a turn, as a path or Qwen's /no_think is. */
static bool is_command(const char *line, const char *command)
{
    line += strspn(line, " ");
    size_t size = strlen(command);
    return strncmp(line, command, size) == 0 && !line[size + strspn(line + size, " ")];
}

bool chat_run(struct session *session, json_t *messages, struct failure *failure)
{
    struct chat chat = {session, messages, .first_turn = json_array_size(messages)};
    console_log(TROUPE_LOG_INFO, "%sCtrl-C stops an answer, and /help lists the commands",
                answer_uses_template(session) ? "" : "each line is continued on its own. ");

    struct line_editor *editor = line_editor_open();
    bool ok = true;
    while (ok) {
        SCOPED char *line = line_editor_read(editor);
        if (!line || is_command(line, "/bye"))
            break;
        if (is_command(line, "/help"))
            fputs(HELP, stderr);
        else if (is_command(line, "/clear"))
            turns_forget(&chat);
        else
            ok = take_turn(&chat, line, failure);
    }
    line_editor_close(editor);
    return ok && (!interrupt_signal() || fail_quietly(failure));
}
