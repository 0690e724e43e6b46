/* Takes turns with the user, and remembers as many of them as the context holds. */
#include "cli/commands/chat.h"

#include <signal.h>
#include <stdlib.h>

#include "cli/base/console.h"
#include "cli/base/line_editor.h"
#include "cli/base/wait.h"
#include "cli/commands/answer.h"

struct chat {
    struct session *session;
    struct buffer messages; /* of troupe_message, whose content it owns */
    size_t system_count;
};

static size_t message_count(const struct chat *chat)
{
    return chat->messages.size / sizeof(troupe_message);
}

static void message_add(struct chat *chat, const char *role, const char *content)
{
    troupe_message message = {role, heap_format("%s", content ? content : "")};
    buffer_append(&chat->messages, &message, sizeof message);
}

static void messages_forget(struct chat *chat, size_t first, size_t count)
{
    const troupe_message *messages = (const troupe_message *)chat->messages.bytes;
    for (size_t i = first; i < first + count; i++)
        free((char *)messages[i].content);
    buffer_remove(&chat->messages, first * sizeof *messages, count * sizeof *messages);
}

/* Earlier turns are forgotten only once that has made the new one fit. */
static bool answer_with_what_fits(struct chat *chat, struct buffer *text, struct failure *failure)
{
    size_t kept = chat->system_count;
    struct buffer shown = {0};
    buffer_append(&shown, chat->messages.bytes, chat->messages.size);
    size_t count = message_count(chat);
    bool ok;
    for (;; count -= 2) {
        ok = answer_stream(chat->session, (troupe_message *)shown.bytes, count, text, failure);
        if (ok || failure->status != TROUPE_TOO_LONG || count == kept + 1)
            break;
        buffer_remove(&shown, kept * sizeof(troupe_message), 2 * sizeof(troupe_message));
    }
    buffer_free(&shown);
    size_t dropped = message_count(chat) - count;
    if (ok && dropped) {
        console_log(TROUPE_LOG_WARNING,
                    "the context is full, so the oldest %zu messages are forgotten", dropped);
        messages_forget(chat, kept, dropped);
    }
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
    message_add(chat, "user", line);
    struct buffer text = {0};
    bool was_answered = answer_with_what_fits(chat, &text, failure);
    if ((was_answered || text.size) && answer_uses_template(chat->session))
        message_add(chat, "assistant", text.bytes);
    else
        messages_forget(chat, message_count(chat) - 1, 1);
    buffer_free(&text);
    return was_answered || recover(chat, failure);
}

bool chat_run(struct session *session, struct failure *failure)
{
    struct chat chat = {.session = session};
    if (session->settings->system)
        message_add(&chat, "system", session->settings->system);
    chat.system_count = message_count(&chat);
    console_log(TROUPE_LOG_INFO, "%sCtrl-C stops an answer, and Ctrl-D leaves",
                answer_uses_template(session) ? "" : "each line is continued on its own. ");

    struct line_editor *editor = line_editor_open();
    bool ok = true;
    while (ok) {
        SCOPED char *line = line_editor_read(editor);
        if (!line)
            break;
        ok = take_turn(&chat, line, failure);
    }
    line_editor_close(editor);
    messages_forget(&chat, 0, message_count(&chat));
    buffer_free(&chat.messages);
    return ok && (!interrupt_signal() || fail_quietly(failure));
}
