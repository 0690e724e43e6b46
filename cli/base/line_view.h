/* Draws a line that is being edited on stderr, over as many rows as it takes.
 * libedit's own drawing puts the wrong characters on the screen once some are two columns wide. */
#pragma once

#include <stddef.h>
#include <wchar.h>

#define LINE_PROMPT "> "

/* When zeroed, drawing starts at the beginning of the cursor's row. */
struct line_view {
    size_t cursor_cell; /* counted from the first cell that was drawn */
};

/* Replaces the previous drawing. If the line is taller than the screen, it shows the part around
 * `cursor`, which is an index into the text. */
void line_view_draw(struct line_view *view, const wchar_t *text, size_t size, size_t cursor);
/* Draws all of the text for the last time, and leaves the cursor after it. */
void line_view_finish(struct line_view *view, const wchar_t *text, size_t size);
