/* Lays the text out in cells, and draws all of it again in one write. The terminal does the
 * wrapping, so that a line is still one line when it is copied or the window is resized. */
#include "cli/base/line_view.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cli/base/buffer.h"

struct layout {
    size_t columns;
    size_t cells; /* cells laid out so far */
    size_t first_shown;
    size_t end_shown;
    struct buffer *screen;
};

static struct winsize window_size(void)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    return window.ws_col > 1 && window.ws_row ? window : (struct winsize){24, .ws_col = 80};
}

static void layout_put(struct layout *layout, wchar_t character, size_t width)
{
    char bytes[MB_LEN_MAX];
    size_t size = wcrtomb(bytes, character, &(mbstate_t){0});
    if (layout->cells >= layout->first_shown && layout->cells < layout->end_shown &&
        size <= sizeof bytes)
        buffer_append(layout->screen, bytes, size);
    layout->cells += width;
}

/* Returns the character's first cell. A wide one never starts in a row's last column. A line end
 * fills the rest of its row. */
static size_t layout_add(struct layout *layout, wchar_t character)
{
    if (character == L'\n') {
        size_t first = layout->cells;
        do
            layout_put(layout, L' ', 1);
        while (layout->cells % layout->columns);
        return first;
    }
    int width = wcwidth(character);
    if (width < 0) {
        character = character == L'\t' ? L' ' : L'?';
        width = 1;
    }
    if (layout->cells % layout->columns + width > layout->columns)
        layout_put(layout, L' ', 1);
    layout_put(layout, character, width);
    return layout->cells - width;
}

/* Returns the cursor's cell. At the end of the text the cursor gets a space to stand on, because a
 * terminal starts a new row only when something is written there. */
static size_t layout_line(struct layout *layout, const wchar_t *text, size_t size, size_t cursor)
{
    size_t cursor_cell = 0;
    for (const char *prompt = LINE_PROMPT; *prompt; prompt++)
        layout_add(layout, (wchar_t)*prompt);
    for (size_t i = 0; i < size || i == cursor; i++) {
        size_t cell = layout_add(layout, i < size ? text[i] : L' ');
        cursor_cell = i == cursor ? cell : cursor_cell;
    }
    return cursor_cell;
}

static void cursor_move(struct buffer *screen, size_t rows_up, size_t column)
{
    buffer_format(screen, "\r");
    if (rows_up)
        buffer_format(screen, "\033[%zuA", rows_up);
    if (column)
        buffer_format(screen, "\033[%zuC", column);
}

static struct buffer screen_begin(const struct line_view *view, size_t columns)
{
    struct buffer screen = {0};
    cursor_move(&screen, view->cursor_cell / columns, 0);
    buffer_format(&screen, "\033[J");
    return screen;
}

static void screen_show(struct buffer *screen)
{
    fwrite(screen->bytes, 1, screen->size, stderr);
    buffer_free(screen);
}

void line_view_draw(struct line_view *view, const wchar_t *text, size_t size, size_t cursor)
{
    struct winsize window = window_size();
    size_t columns = window.ws_col;
    size_t cursor_cell = layout_line(&(struct layout){.columns = columns}, text, size, cursor);
    size_t end_row = MAX(cursor_cell / columns + 1, window.ws_row);

    struct buffer screen = screen_begin(view, columns);
    struct layout layout = {columns, .first_shown = (end_row - window.ws_row) * columns,
                            .end_shown = end_row * columns, .screen = &screen};
    layout_line(&layout, text, size, cursor);
    size_t last_row = (MIN(layout.cells, layout.end_shown) - 1) / columns;
    cursor_move(&screen, last_row - cursor_cell / columns, cursor_cell % columns);
    view->cursor_cell = cursor_cell - layout.first_shown;
    screen_show(&screen);
}

void line_view_finish(struct line_view *view, const wchar_t *text, size_t size)
{
    size_t columns = window_size().ws_col;
    struct buffer screen = screen_begin(view, columns);
    layout_line(&(struct layout){columns, .end_shown = SIZE_MAX, .screen = &screen}, text, size, 0);
    *view = (struct line_view){0};
    screen_show(&screen);
}
