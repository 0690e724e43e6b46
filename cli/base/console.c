/* Writes to stdout and stderr, keeping log lines and the progress bar out of each other's way.
 * stderr's own lock guards the bar. */
#include "cli/base/console.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/base/buffer.h"
#include "cli/base/log_queue.h"
#include "cli/base/wait.h"

#define DROPPED_FORMAT "%" PRIu64 " log lines were dropped, because the log was blocked"

enum {
    BAR_COLUMNS = 24,
};

static struct {
    troupe_log_level level;
    struct log_file *log_file;
    struct log_queue *file_queue;   /* set when log_file is */
    struct log_queue *stderr_queue; /* or NULL, to write at once */
    bool is_terminal;
    bool bar_is_drawn;
    double progress_due_s; /* 0 while nothing is in progress */
} console = {.level = TROUPE_LOG_INFO};

void console_open(void)
{
    /* A closed standard descriptor would be reused by the next open. Put /dev/null there, opened in
     * the opposite direction, so that using the descriptor still fails. */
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

static void stderr_write(const char *line)
{
    log_write(STDERR_FILENO, line);
}

static void stderr_report_dropped(uint64_t count)
{
    SCOPED char *line = alloc_format("troupe: warning: " DROPPED_FORMAT "\n", count);
    stderr_write(line);
}

static void file_write(const char *line)
{
    log_file_write(console.log_file, line);
}

static void file_report_dropped(uint64_t count)
{
    SCOPED char *message = alloc_format(DROPPED_FORMAT, count);
    SCOPED char *line = log_file_line(TROUPE_LOG_WARNING, message);
    file_write(line);
}

static void queues_flush(void)
{
    if (console.file_queue)
        log_queue_flush(console.file_queue);
    log_queue_flush(console.stderr_queue);
}

bool console_log_in_background(struct log_file *file, struct failure *failure)
{
    console.stderr_queue = log_queue_open((struct log_sink){stderr_write, stderr_report_dropped});
    if (!console.stderr_queue)
        return fail_errno(failure, errno, "cannot start the log");
    atexit(queues_flush);
    console.log_file = file;
    if (file)
        console.file_queue = log_queue_open((struct log_sink){file_write, file_report_dropped});
    return !file || console.file_queue || fail_errno(failure, errno, "cannot start the log");
}

uint64_t console_dropped_lines(void)
{
    return (console.stderr_queue ? log_queue_dropped(console.stderr_queue) : 0) +
           (console.file_queue ? log_queue_dropped(console.file_queue) : 0);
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
    SCOPED char *line = alloc_format("%s\n", text);
    return console_write(line, strlen(line), failure);
}

PRINTF_LIKE(1) static void stderr_print(const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&text, format, arguments);
    va_end(arguments);
    if (console.stderr_queue)
        log_queue_add(console.stderr_queue, text.bytes);
    else
        fputs(text.bytes, stderr);
    buffer_free(&text);
}

static void bar_erase(void)
{
    if (console.bar_is_drawn)
        stderr_print("\r\033[K");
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
    stderr_print("\r%.*s\033[K", (window.ws_col ? window.ws_col : 80) - 1, line);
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
    if (console.file_queue) {
        SCOPED char *line = log_file_line(level, message);
        log_queue_add(console.file_queue, line);
        if (level > TROUPE_LOG_ERROR)
            return;
    }
    const char *kind = level == TROUPE_LOG_ERROR     ? "error: "
                       : level == TROUPE_LOG_WARNING ? "warning: "
                                                     : "";
    flockfile(stderr);
    bar_erase();
    stderr_print("troupe: %s%s\n", kind, message);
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
        stderr_print("troupe: %d%% %s\n", (int)(fraction * 100), label);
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
