/* Writes and rotates a log file.
 * Always: a line is written whole, to one file. A file that cannot be renamed goes on growing. */
#include "cli/base/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/base/alloc.h"

struct log_file {
    const char *path;
    struct log_rotation rotation;
    int descriptor;
};

const char *log_level_name(troupe_log_level level)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    return names[level];
}

static int file_open(const char *path)
{
    return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
}

struct log_file *log_file_open(const char *path, struct log_rotation rotation,
                               struct failure *failure)
{
    int descriptor = file_open(path);
    if (descriptor < 0) {
        failure_format_errno(failure, errno, "%s", path);
        return NULL;
    }
    struct log_file *log = alloc_zeroed(1, sizeof *log);
    *log = (struct log_file){path, rotation, descriptor};
    return log;
}

/* A symbolic link such as /dev/stdout is never rotated, even if it leads to a regular file. */
static bool is_full(const struct log_file *log, size_t more_bytes)
{
    struct stat status;
    return log->rotation.max_bytes && lstat(log->path, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size > 0 && (uint64_t)status.st_size + more_bytes > log->rotation.max_bytes;
}

static bool file_age(const char *path, uint32_t age)
{
    SCOPED char *from = age ? alloc_format("%s.%u", path, age) : alloc_format("%s", path);
    SCOPED char *to = alloc_format("%s.%u", path, age + 1);
    return rename(from, to) == 0 || errno == ENOENT;
}

static void rotate(struct log_file *log)
{
    for (uint32_t age = log->rotation.old_files; age-- > 0;) {
        if (!file_age(log->path, age))
            return;
    }
    int fresh = file_open(log->path);
    if (fresh >= 0) {
        close(log->descriptor);
        log->descriptor = fresh;
    }
}

char *log_file_line(troupe_log_level level, const char *message)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char second[32];
    strftime(second, sizeof second, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    return alloc_format("%s.%03ldZ %s %s\n", second, now.tv_nsec / 1000000, log_level_name(level),
                        message);
}

void log_file_write(struct log_file *log, const char *line)
{
    if (is_full(log, strlen(line)))
        rotate(log);
    log_write(log->descriptor, line);
}

void log_write(int descriptor, const char *line)
{
    while (*line) {
        ssize_t written = write(descriptor, line, strlen(line));
        if (written >= 0)
            line += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}
