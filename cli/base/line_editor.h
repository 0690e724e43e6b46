/* Reads lines from the terminal, with editing and history. It draws on stderr. */
#pragma once

struct line_editor;

struct line_editor *line_editor_open(void);
void line_editor_close(struct line_editor *editor);

/* The next line that is not blank, in UTF-8, for the caller to free. It holds any line ends that
 * were pasted into it. NULL once the input has ended or the program should stop. Ctrl-C discards a
 * line that has text, and otherwise stops. */
char *line_editor_read(struct line_editor *editor);
