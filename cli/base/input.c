/* Reads the user's files, and handles the encodings in which editors save them. */
#include "cli/base/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/base/wait.h"

enum {
    CHUNK_BYTES = 1 << 16,
    HEAD_BYTES = 4, /* the first bytes show the encoding */
};

bool input_open(struct input *input, const char *path, struct failure *failure)
{
    *input = (struct input){.name = "stdin", .descriptor = STDIN_FILENO};
    if (path && strcmp(path, "-") != 0) {
        input->name = path;
        /* Non-blocking, so that the wait for a FIFO's writer happens in poll, where Ctrl-C ends
         * it. */
        input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    struct stat status;
    if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0)
        return fail_errno(failure, errno, "cannot read %s", input->name);
    if (S_ISDIR(status.st_mode)) {
        input_close(input);
        return fail_errno(failure, EISDIR, "cannot read %s", input->name);
    }
    buffer_append(&input->text, "", 0);
    return true;
}

void input_close(struct input *input)
{
    if (input->descriptor > STDERR_FILENO)
        close(input->descriptor);
    input->descriptor = -1;
    if (input->is_utf16)
        iconv_close(input->decoder);
    input->is_utf16 = false;
    buffer_free(&input->text);
    buffer_free(&input->undecoded);
}

/* Only a byte-order mark says that a file is UTF-16. Windows always writes one. */
static bool encoding_choose(struct input *input, struct failure *failure)
{
    const char *head = input->undecoded.bytes;
    size_t size = input->undecoded.size < HEAD_BYTES ? input->undecoded.size : HEAD_BYTES;
    bool is_little = size >= 2 && memcmp(head, "\xff\xfe", 2) == 0;
    bool is_big = size >= 2 && memcmp(head, "\xfe\xff", 2) == 0;
    bool is_utf32 = size == HEAD_BYTES && !head[2] && !head[3];
    input->has_begun = true;
    if ((is_little || is_big) && !is_utf32) {
        input->decoder = iconv_open("UTF-8", is_little ? "UTF-16LE" : "UTF-16BE");
        input->is_utf16 = (intptr_t)input->decoder != -1;
        return input->is_utf16 ||
               fail_errno(failure, errno, "cannot read %s as UTF-16", input->name);
    }
    return !memchr(head, '\0', size) ||
           fail(failure, TROUPE_UNSUPPORTED,
                "%s, line 1: this looks like UTF-32, or UTF-16 with no byte-order mark. Save it as "
                "UTF-8, or convert it as in `iconv -f UTF-16LE -t UTF-8`",
                input->name);
}

/* Returns how many bytes are left over because they are only the start of a character. */
static size_t utf16_decode(struct input *input)
{
    char *from = input->undecoded.bytes;
    size_t left = input->undecoded.size;
    while (left > 0) {
        char chunk[CHUNK_BYTES];
        char *to = chunk;
        size_t room = sizeof chunk;
        int cause = iconv(input->decoder, &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
        buffer_append(&input->text, chunk, sizeof chunk - room);
        if (cause == EINVAL && !input->has_ended)
            break;
        if (cause == EINVAL || cause == EILSEQ) {
            size_t skipped = left < 2 ? left : 2;
            from += skipped;
            left -= skipped;
            buffer_append(&input->text, "\xff", 1);
        }
    }
    return left;
}

bool input_fill(struct input *input, struct failure *failure)
{
    if (!wait_until_ready(input->descriptor, POLLIN, failure))
        return false;
    char chunk[CHUNK_BYTES];
    ssize_t size = read(input->descriptor, chunk, sizeof chunk);
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return true;
    if (size < 0)
        return fail_errno(failure, errno, "cannot read %s", input->name);
    struct buffer *undecoded = &input->undecoded;
    buffer_append(undecoded, chunk, (size_t)size);
    input->has_ended = size == 0;
    if (!input->has_begun && undecoded->size < HEAD_BYTES && !input->has_ended)
        return true;
    if (!input->has_begun && !encoding_choose(input, failure))
        return false;
    if (!input->is_utf16)
        buffer_append(&input->text, undecoded->bytes, undecoded->size);
    buffer_remove(undecoded, 0, undecoded->size - (input->is_utf16 ? utf16_decode(input) : 0));
    return true;
}

size_t byte_order_mark_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool input_read_all(const char *path, struct buffer *text, struct failure *failure)
{
    struct input input;
    if (!input_open(&input, path, failure))
        return false;
    bool ok = true;
    while (ok && !input.has_ended) {
        ok = input_fill(&input, failure);
        if (ok && input.text.size > INPUT_MAX_BYTES)
            ok = fail(failure, TROUPE_INVALID, "%s is larger than the limit of %d MiB", input.name,
                      INPUT_MAX_BYTES >> 20);
    }
    size_t mark_size = byte_order_mark_size(input.text.bytes, input.text.size);
    buffer_append(text, input.text.bytes + mark_size, input.text.size - mark_size);
    input_close(&input);
    return ok;
}
