/* Sets libedit up for UTF-8, and makes it wait for keys where Ctrl-C can end the wait. libedit
 * keeps the line and the history. On a terminal that can move its cursor, line_view.c does the
 * drawing. */
#include "cli/base/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/base/line_view.h"
#include "cli/base/wait.h"

/* While pastes are bracketed, the terminal marks where each one starts and ends. */
#define BRACKETS_ON "\033[?2004h"
#define BRACKETS_OFF "\033[?2004l"
#define PASTE_END L"\033[201~"

enum {
    HISTORY_LINES = 1000,
};

struct line_editor {
    EditLine *edit;
    History *history;
    FILE *null_stream; /* discards libedit's own drawing; NULL if that drawing is shown */
    struct line_view view;
    bool has_text;           /* the line was not empty when the last key was awaited */
    wchar_t next;            /* a key that was read ahead, or NUL */
    wchar_t line_end;        /* the last pasted character, if it began a line end, or else NUL */
    bool is_past_first_line; /* a paste while the model loads has no brackets */
    int typed_ahead;         /* bytes that came during the last answer, and are still unread */
};

/* libedit knows only the keys that terminfo lists, and would insert the ends of other keys' escape
 * sequences as text. */
static const struct {
    const char *keys;
    const char *action;
} bindings[] = {
    {"\\e[1~", "ed-move-to-beg"},  {"\\e[7~", "ed-move-to-beg"}, {"\\e[4~", "ed-move-to-end"},
    {"\\e[8~", "ed-move-to-end"},  {"\\e[1;5D", "ed-prev-word"}, {"\\e[1;3D", "ed-prev-word"},
    {"\\e[1;5C", "em-next-word"},  {"\\e[1;3C", "em-next-word"}, {"\\e[3~", "ed-delete-next-char"},
    {"\\e[2~", "ed-ignore"},       {"\\e[5~", "ed-ignore"},      {"\\e[6~", "ed-ignore"},
    {"^W", "ed-delete-prev-word"}, {"^R", "em-inc-search-prev"}, {"\\e[200~", "paste"},
};

static volatile sig_atomic_t was_resumed;

static void on_resume(int number)
{
    (void)number;
    was_resumed = true;
}

static char *prompt(EditLine *edit)
{
    (void)edit;
    return LINE_PROMPT;
}

static void brackets_set(const struct line_editor *editor, const char *sequence)
{
    if (editor->null_stream)
        fputs(sequence, stderr);
}

/* Waits for a key. It skips drawing while more keys are waiting, as in a paste. */
static bool key_await(struct line_editor *editor)
{
    const LineInfoW *line = el_wline(editor->edit);
    editor->has_text = line->lastchar > line->buffer;
    struct termios modes;
    tcgetattr(STDIN_FILENO, &modes);
    was_resumed = false;
    struct failure failure;
    struct pollfd keys = {.fd = STDIN_FILENO, .events = POLLIN};
    bool ok = wait_poll(&keys, 1, 0, &failure);
    while (ok && !keys.revents) {
        if (editor->null_stream)
            line_view_draw(&editor->view, line->buffer, line->lastchar - line->buffer,
                           line->cursor - line->buffer);
        ok = was_resumed || wait_poll(&keys, 1, WAIT_FOREVER, &failure);
        /* The shell may have changed the terminal while the program was suspended. */
        if (was_resumed) {
            was_resumed = false;
            tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
            editor->view = (struct line_view){0};
            brackets_set(editor, BRACKETS_ON);
        }
    }
    return ok;
}

/* False at the end of the input. */
static bool character_read(struct line_editor *editor, wchar_t *character)
{
    mbstate_t state = {0};
    while (key_await(editor)) {
        char byte;
        ssize_t size = read(STDIN_FILENO, &byte, 1);
        if (size < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (size <= 0)
            break;
        editor->typed_ahead -= editor->typed_ahead > 0;
        if (byte == CTRL('L') && editor->null_stream)
            fputs("\033[H", stderr);
        /* The kernel edits typed-ahead input, and its backspace may leave part of a character. Drop
         * that part, and try this byte as the start of the next character. */
        size_t outcome = mbrtowc(character, &byte, 1, &state);
        if (outcome == (size_t)-1) {
            state = (mbstate_t){0};
            outcome = mbrtowc(character, &byte, 1, &state);
        }
        if (outcome <= 1)
            return true;
        if (outcome == (size_t)-1)
            state = (mbstate_t){0};
    }
    *character = L'\0';
    return false;
}

static struct line_editor *editor_of(EditLine *edit)
{
    struct line_editor *editor;
    el_get(edit, EL_CLIENTDATA, &editor);
    return editor;
}

static bool is_line_end(wchar_t character)
{
    return character == L'\n' || character == L'\r';
}

/* Adds a pasted character to the line. CR, LF and a pair of the two are each one line end. */
static void paste_insert(struct line_editor *editor, wchar_t character)
{
    bool ends_pair = is_line_end(character) && editor->line_end && editor->line_end != character;
    editor->line_end = is_line_end(character) && !ends_pair ? character : L'\0';
    if (!ends_pair)
        el_winsertstr(editor->edit, (wchar_t[]){is_line_end(character) ? L'\n' : character, L'\0'});
}

/* libedit calls this at the start of a bracketed paste. */
static unsigned char paste(EditLine *edit, wint_t key)
{
    (void)key;
    struct line_editor *editor = editor_of(edit);
    editor->line_end = L'\0';
    size_t matched = 0;
    for (wchar_t character; PASTE_END[matched] && character_read(editor, &character);) {
        if (character != PASTE_END[matched]) {
            for (size_t i = 0; i < matched; i++)
                paste_insert(editor, PASTE_END[i]);
            matched = 0;
        }
        if (character == PASTE_END[matched])
            matched++;
        else
            paste_insert(editor, character);
    }
    return CC_REFRESH;
}

/* Whether text is waiting that came with the last key. It is kept in `next`. */
static bool text_follows(struct line_editor *editor)
{
    struct pollfd keys = {.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&keys, 1, 0) != 1 || !character_read(editor, &editor->next))
        return false;
    return !iswcntrl(editor->next) || iswspace(editor->next);
}

/* libedit's source of keys, which returns 1, or 0 at the end of the input. Not every terminal
 * brackets a paste, so a line end with more text right behind it does not end the line, unless it
 * was typed during an answer. */
static int key_read(EditLine *edit, wchar_t *key)
{
    struct line_editor *editor = editor_of(edit);
    for (editor->line_end = L'\0';; paste_insert(editor, *key)) {
        bool is_typed_ahead = editor->typed_ahead > 0;
        *key = editor->next;
        editor->next = L'\0';
        if (!*key && !character_read(editor, key))
            return 0;
        if (!is_line_end(*key) || is_typed_ahead || !text_follows(editor))
            return 1;
    }
}

/* Containers often have no locale, and libedit then drops everything outside ASCII. */
static void locale_choose(void)
{
    setlocale(LC_CTYPE, "");
    const char *encoding = nl_langinfo(CODESET);
    if (strcmp(encoding, "UTF-8") == 0)
        return;
    if (strcmp(setlocale(LC_CTYPE, NULL), "C") != 0)
        console_log(TROUPE_LOG_WARNING,
                    "the locale's encoding is %s, but a chat is in UTF-8. Set the terminal to that",
                    encoding);
    setlocale(LC_CTYPE, "C.UTF-8");
}

struct line_editor *line_editor_open(void)
{
    locale_choose();
    struct line_editor *editor = alloc_zeroed(1, sizeof *editor);
    editor->null_stream = console_is_terminal() ? fopen("/dev/null", "we") : NULL;
    FILE *drawing = editor->null_stream ? editor->null_stream : stderr;
    editor->edit = alloc_check(
        el_init_fd("troupe", stdin, drawing, drawing, STDIN_FILENO, STDERR_FILENO, STDERR_FILENO));
    editor->history = alloc_check(history_init());
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor->edit, EL_CLIENTDATA, editor);
    el_set(editor->edit, EL_HIST, history, editor->history);
    el_set(editor->edit, EL_EDITOR, "emacs");
    el_set(editor->edit, EL_PROMPT, prompt);
    el_wset(editor->edit, EL_GETCFN, key_read);
    /* el_set would copy these names, and never free them. */
    el_wset(editor->edit, EL_ADDFN, L"paste", L"Insert pasted text", paste);
    for (size_t i = 0; i < sizeof bindings / sizeof *bindings; i++)
        el_set(editor->edit, EL_BIND, bindings[i].keys, bindings[i].action, NULL);
    el_source(editor->edit, NULL);
    /* EL_SIGNAL is not used, because its handlers pass a SIGTERM on to the whole process group. */
    sigaction(SIGCONT, &(struct sigaction){.sa_handler = on_resume, .sa_flags = SA_RESTART}, NULL);
    brackets_set(editor, BRACKETS_ON);
    return editor;
}

void line_editor_close(struct line_editor *editor)
{
    brackets_set(editor, BRACKETS_OFF);
    el_end(editor->edit);
    history_end(editor->history);
    if (editor->null_stream)
        fclose(editor->null_stream);
    free(editor);
}

/* NULL if no line was entered. */
static const char *line_edit(struct line_editor *editor)
{
    int size;
    const char *typed = el_gets(editor->edit, &size);
    bool was_entered = typed && size > 0 && !interrupt_signal();
    const LineInfoW *line = el_wline(editor->edit);
    if (editor->null_stream)
        line_view_finish(&editor->view, line->buffer,
                         was_entered ? line->lastchar - line->buffer - 1 : 0);
    if (editor->null_stream || !was_entered)
        fputc('\n', stderr);
    return was_entered ? typed : NULL;
}

char *line_editor_read(struct line_editor *editor)
{
    if (editor->is_past_first_line)
        ioctl(STDIN_FILENO, FIONREAD, &editor->typed_ahead);
    editor->is_past_first_line = true;
    for (;;) {
        const char *typed = line_edit(editor);
        if (!typed && editor->has_text && interrupt_signal() == SIGINT) {
            interrupt_clear();
            continue;
        }
        if (!typed)
            return NULL;
        if (!typed[strspn(typed, " \t\r\n")])
            continue;
        char *line = alloc_format("%s", typed);
        for (size_t size = strlen(line); is_line_end(line[size - 1]); size--)
            line[size - 1] = '\0';
        HistEvent event;
        history(editor->history, &event, H_ENTER, line);
        return line;
    }
}
