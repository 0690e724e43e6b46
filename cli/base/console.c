/* Writes to stdout and stderr, keeping log lines and the progress bar out of each other's way.
 * stderr's own lock guards the bar. */
#include "cli/base/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/base/heap.h"
#include "cli/base/wait.h"

enum {
    BAR_COLUMNS = 24,
};

static struct {
    troupe_log_level level;
    struct log_file *log_file;
    bool is_terminal;
    bool bar_is_drawn;
    double progress_due_s; /* 0 while nothing is in progress */
} console = {.level = TROUPE_LOG_INFO};

void console_open(void)
{
    /* A closed standard descriptor would be handed to the next file that is opened. Its stand-in
     * faces the wrong way, so that using it still fails. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
    const char *terminal = getenv("TERM");
    console.is_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

bool console_is_terminal(void)
{
    return console.is_terminal;
}

void console_set_level(troupe_log_level level)
{
    console.level = level;
}

void console_log_to(struct log_file *log)
{
    console.log_file = log;
}

bool console_write(const char *bytes, size_t size, struct failure *failure)
{
    while (size) {
        if (interrupt_signal())
            return fail_quietly(failure);
        ssize_t written = write(STDOUT_FILENO, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EPIPE) {
            return fail_quietly(failure);
        } else if (errno != EAGAIN && errno != EINTR) {
            return fail_errno(failure, errno, "cannot write to stdout");
        } else if (!wait_until_ready(STDOUT_FILENO, POLLOUT, failure)) {
            return false;
        }
    }
    return true;
}

bool console_write_line(const char *text, struct failure *failure)
{
    SCOPED char *line = heap_format("%s\n", text);
    return console_write(line, strlen(line), failure);
}

static void bar_erase(void)
{
    if (console.bar_is_drawn)
        fputs("\r\033[K", stderr);
    console.bar_is_drawn = false;
}

static void bar_draw(const char *label, double fraction)
{
    char bar[BAR_COLUMNS + 1] = "";
    for (int i = 0; i < BAR_COLUMNS; i++)
        bar[i] = i < (int)(fraction * BAR_COLUMNS) ? '#' : '.';
    char line[256];
    snprintf(line, sizeof line, "[%s] %3d%% %s", bar, (int)(fraction * 100), label);
    /* A line that wrapped could not be erased. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : 80) - 1, line);
    console.bar_is_drawn = true;
}

void console_log(troupe_log_level level, const char *format, ...)
{
    if (level > console.level)
        return;
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (console.log_file)
        log_file_write(console.log_file, level, message);
    if (console.log_file && level > TROUPE_LOG_ERROR)
        return;
    const char *kind = level == TROUPE_LOG_ERROR     ? "error: "
                       : level == TROUPE_LOG_WARNING ? "warning: "
                                                     : "";
    flockfile(stderr);
    bar_erase();
    fprintf(stderr, "troupe: %s%s\n", kind, message);
    funlockfile(stderr);
}

void console_progress(const char *label, uint64_t done, uint64_t total)
{
    if (console.level < TROUPE_LOG_INFO || !total)
        return;
    double now_s = clock_now_s();
    if (now_s < console.progress_due_s)
        return;
    bool has_just_begun = console.progress_due_s == 0;
    console.progress_due_s = now_s + (console.is_terminal ? 0.1 : 5);
    if (has_just_begun)
        return;
    double fraction = (double)done / (double)total;
    flockfile(stderr);
    if (console.is_terminal)
        bar_draw(label, fraction);
    else
        fprintf(stderr, "troupe: %d%% %s\n", (int)(fraction * 100), label);
    funlockfile(stderr);
}

void console_progress_end(void)
{
    flockfile(stderr);
    bar_erase();
    funlockfile(stderr);
    console.progress_due_s = 0;
}

struct size_text size_text(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    struct size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return size;
}
