/* libedit, set up for UTF-8 and to wait where Ctrl-C can end the wait. */
#include "cli/base/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/base/heap.h"
#include "cli/base/wait.h"

enum {
    HISTORY_LINES = 1000,
};

struct line_editor {
    EditLine *edit;
    History *history;
};

static char *prompt(EditLine *edit)
{
    (void)edit;
    return "> ";
}

/* Returns 1, or 0 at the end of the input. */
static int read_character(EditLine *edit, wchar_t *character)
{
    (void)edit;
    mbstate_t state = {0};
    struct failure failure;
    while (wait_until_ready(STDIN_FILENO, POLLIN, &failure)) {
        char byte;
        ssize_t size = read(STDIN_FILENO, &byte, 1);
        if (size < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (size <= 0)
            break;
        size_t outcome = mbrtowc(character, &byte, 1, &state);
        if (outcome <= 1)
            return 1;
        if (outcome == (size_t)-1)
            state = (mbstate_t){0};
    }
    *character = L'\0';
    return 0;
}

struct line_editor *line_editor_open(void)
{
    /* Containers often have no locale, and libedit then drops everything outside ASCII. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    struct line_editor *editor = heap_zeroed(1, sizeof *editor);
    editor->edit = heap_check(el_init("troupe", stdin, stderr, stderr));
    editor->history = heap_check(history_init());
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor->edit, EL_HIST, history, editor->history);
    el_set(editor->edit, EL_EDITOR, "emacs");
    el_set(editor->edit, EL_PROMPT, prompt);
    el_set(editor->edit, EL_SIGNAL, 1);
    el_wset(editor->edit, EL_GETCFN, read_character);
    el_source(editor->edit, NULL);
    return editor;
}

void line_editor_close(struct line_editor *editor)
{
    el_end(editor->edit);
    history_end(editor->history);
    free(editor);
}

char *line_editor_read(struct line_editor *editor)
{
    for (;;) {
        int size;
        const char *typed = el_gets(editor->edit, &size);
        if (!typed || size <= 0 || interrupt_signal()) {
            fputc('\n', stderr);
            return NULL;
        }
        if (!typed[strspn(typed, " \t\r\n")])
            continue;
        char *line = heap_format("%.*s", (int)strcspn(typed, "\r\n"), typed);
        HistEvent event;
        history(editor->history, &event, H_ENTER, line);
        return line;
    }
}
