/* The one place that reads the user's files, and knows the ways in which editors save them. */
#include "cli/base/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/base/wait.h"

bool input_open(struct input *input, const char *path, struct failure *failure)
{
    *input = (struct input){.name = "stdin", .descriptor = STDIN_FILENO};
    if (path && strcmp(path, "-") != 0) {
        input->name = path;
        /* Non-blocking, so that a FIFO waits for its writer where Ctrl-C can reach it. */
        input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    struct stat status;
    if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0)
        return fail_errno(failure, errno, "cannot read %s", input->name);
    if (S_ISDIR(status.st_mode)) {
        input_close(input);
        return fail_errno(failure, EISDIR, "cannot read %s", input->name);
    }
    buffer_append(&input->buffer, "", 0);
    return true;
}

void input_close(struct input *input)
{
    if (input->descriptor > STDERR_FILENO)
        close(input->descriptor);
    input->descriptor = -1;
    buffer_free(&input->buffer);
}

static bool check_encoding(struct input *input, struct failure *failure)
{
    if (input->has_begun || input->buffer.size < 2)
        return true;
    input->has_begun = true;
    const char *head = input->buffer.bytes;
    if (memcmp(head, "\xff\xfe", 2) == 0 || memcmp(head, "\xfe\xff", 2) == 0 ||
        !head[0] != !head[1])
        return fail(failure, TROUPE_UNSUPPORTED,
                    "%s looks like UTF-16. Save it as UTF-8, or convert it with "
                    "`iconv -f UTF-16 -t UTF-8`",
                    input->name);
    return true;
}

bool input_fill(struct input *input, struct failure *failure)
{
    if (!wait_until_ready(input->descriptor, POLLIN, failure))
        return false;
    char chunk[1 << 16];
    ssize_t size = read(input->descriptor, chunk, sizeof chunk);
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return true;
    if (size < 0)
        return fail_errno(failure, errno, "cannot read %s", input->name);
    buffer_remove(&input->buffer, 0, input->start);
    input->scanned -= input->start;
    input->start = 0;
    buffer_append(&input->buffer, chunk, (size_t)size);
    input->has_ended = size == 0;
    return check_encoding(input, failure);
}

static size_t byte_order_mark_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static bool take_any_line(struct input *input, struct line *line)
{
    const char *bytes = input->buffer.bytes;
    const char *newline = memchr(bytes + input->scanned, '\n', input->buffer.size - input->scanned);
    size_t end = newline ? (size_t)(newline - bytes) : input->buffer.size;
    size_t size = end - input->start;
    input->scanned = newline ? end + 1 : end;
    if (size > INPUT_MAX_BYTES)
        input->is_discarding = true;

    bool is_whole = newline || (input->has_ended && (size || input->is_discarding));
    if (is_whole) {
        *line = (struct line){.number = ++input->line_count};
        if (!input->is_discarding) {
            /* Files that were joined with cat have a mark on later lines too. */
            size_t mark_size = byte_order_mark_size(bytes + input->start, size);
            line->text = bytes + input->start + mark_size;
            line->size = size - mark_size;
        }
        input->is_discarding = false;
    }
    if (is_whole || input->is_discarding)
        input->start = input->scanned;
    return is_whole;
}

bool input_take_line(struct input *input, struct line *line)
{
    while (take_any_line(input, line)) {
        if (!line->text || strspn(line->text, " \t\r") < line->size)
            return true;
    }
    return false;
}

bool input_read_all(const char *path, struct buffer *text, struct failure *failure)
{
    struct input input;
    if (!input_open(&input, path, failure))
        return false;
    bool ok = true;
    while (ok && !input.has_ended) {
        ok = input_fill(&input, failure);
        if (ok && input.buffer.size > INPUT_MAX_BYTES)
            ok = fail(failure, TROUPE_INVALID, "%s is larger than the limit of %d MiB", input.name,
                      INPUT_MAX_BYTES >> 20);
    }
    size_t mark_size = byte_order_mark_size(input.buffer.bytes, input.buffer.size);
    buffer_append(text, input.buffer.bytes + mark_size, input.buffer.size - mark_size);
    input_close(&input);
    return ok;
}
