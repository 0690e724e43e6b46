/* Checks, resumes and appends to the output file. A line's key comes first and has a fixed width.
 * So even a partly written line shows which job wrote it, and a file that `batch` did not write is
 * refused at its first bytes. */
#include "cli/commands/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/base/wait.h"
#include "cli/commands/resume_key.h"

#define HEAD_START "{\"resume_key\": \""
#define REMEDY ". Nothing was changed. To start again, remove it or name another --output-file"

enum {
    KEY_DIGITS = 16,
    MODEL_KEY_AT = sizeof HEAD_START - 1,
    REQUEST_KEY_AT = MODEL_KEY_AT + KEY_DIGITS + 1,
    HEAD_BYTES = REQUEST_KEY_AT + KEY_DIGITS + 2,
};

/* The start of a line, through the comma after its key. */
struct head {
    char text[HEAD_BYTES + 1];
};

/* One pass over the lines that earlier runs wrote. */
struct reader {
    struct output_file *output;
    struct records *records;
    struct line_tally *tally;
    FILE *file;
    uint64_t line;    /* the number of the line that is being checked */
    struct head head; /* shorter if the line was cut off within it */
    char *rest;       /* the line after its head */
    size_t rest_capacity;
};

static struct head head_make(const struct output_file *output, uint64_t request_key)
{
    struct head head;
    snprintf(head.text, sizeof head.text, HEAD_START "%016" PRIx64 "-%016" PRIx64 "\",",
             output->model_key, request_key);
    return head;
}

/* ---- Opening -------------------------------------------------------------------------------- */

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool path_names(const char *path, const struct stat *file)
{
    struct stat status;
    return path && stat(path, &status) == 0 && is_same_file(&status, file);
}

static bool file_claim(const struct output_file *output, const struct settings *settings,
                       const struct input *input, struct failure *failure)
{
    struct stat status;
    struct stat input_status;
    if (fstat(output->descriptor, &status) != 0 || fstat(input->descriptor, &input_status) != 0)
        return fail_errno(failure, errno, "cannot write %s", output->path);
    if (!S_ISREG(status.st_mode))
        return fail(failure, TROUPE_INVALID,
                    "%s is not a regular file. To write to a pipe or a device, leave out "
                    "--output-file and redirect stdout",
                    output->path);
    const char *other_use = is_same_file(&status, &input_status)                ? "the input"
                            : path_names(settings->stats_path, &status)         ? "--stats"
                            : path_names(settings->options.trace_path, &status) ? "--trace"
                                                                                : NULL;
    if (other_use)
        return fail(failure, TROUPE_INVALID, "%s is also %s. Name another --output-file",
                    output->path, other_use);
    /* On a file system without locks, the next run detects any lines that two runs interleaved. */
    if (flock(output->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return fail(failure, TROUPE_BUSY,
                    "another run is writing to %s. Wait for it, or name another --output-file",
                    output->path);
    return true;
}

bool output_file_open(struct output_file *output, const struct settings *settings,
                      const struct input *input, struct failure *failure)
{
    *output = (struct output_file){.path = settings->output_path};
    output->descriptor = open(output->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (output->descriptor < 0)
        return fail_errno(failure, errno, "cannot write %s", output->path);
    if (file_claim(output, settings, input, failure))
        return true;
    close(output->descriptor);
    return false;
}

/* ---- Resuming ------------------------------------------------------------------------------- */

/* Whether the line's first `size` bytes match `expected`. A shorter line must match as far as it
 * goes. */
static bool head_agrees(const struct reader *reader, struct head expected, size_t size)
{
    return memcmp(reader->head.text, expected.text, MIN(size, strlen(reader->head.text))) == 0;
}

static bool fail_foreign(const struct reader *reader, struct failure *failure)
{
    return fail(failure, TROUPE_INVALID,
                "line %" PRIu64 " of %s is not as `troupe batch --output-file` writes them" REMEDY,
                reader->line, reader->output->path);
}

static bool model_check(const struct reader *reader, struct failure *failure)
{
    struct head expected = head_make(reader->output, REQUEST_KEY_CUT);
    if (!head_agrees(reader, expected, MODEL_KEY_AT))
        return fail_foreign(reader, failure);
    return head_agrees(reader, expected, REQUEST_KEY_AT) ||
           fail(failure, TROUPE_INVALID,
                "%s holds the replies of another model, or of this one with other flags for chats, "
                "sampling, the answer, number formats or the model's config" REMEDY,
                reader->output->path);
}

/* Takes the input's next record, which the line must answer. */
static bool request_check(const struct reader *reader, struct failure *failure)
{
    const struct output_file *output = reader->output;
    const struct input *input = &reader->records->input;
    struct record record;
    while (!records_take(reader->records, &record)) {
        if (input->has_ended)
            return fail(failure, TROUPE_INVALID,
                        "%s belongs to another input: it has more lines than the %" PRIu64
                        " requests of %s" REMEDY,
                        output->path, reader->records->count, input->name);
        if (!records_fill(reader->records, failure))
            return false;
    }
    return head_agrees(reader, head_make(output, resume_key_of_record(&record)), HEAD_BYTES) ||
           fail(failure, TROUPE_INVALID,
                "%s belongs to another input: its line %" PRIu64
                " does not answer the request that starts on line %" PRIu64 " of %s" REMEDY,
                output->path, reader->line, record.position.line, input->name);
}

/* Checks that the rest of a whole line is JSON, and counts it if it is an error. */
static bool reply_check(const struct reader *reader, size_t size, struct failure *failure)
{
    reader->rest[0] = '{'; /* in place of the space after the key */
    json_t *reply = json_parse_object(reader->rest, size, failure);
    if (!reply)
        return fail_foreign(reader, failure);
    const json_t *fault = json_object_get(reply, "error");
    if (json_is_null(fault)) /* as in an envelope */
        fault =
            json_object_get(json_object_get(json_object_get(reply, "response"), "body"), "error");
    const char *message = json_string_value(json_object_get(fault, "message"));
    if (message) {
        struct failure earlier;
        failure_format(&earlier, TROUPE_INVALID, NULL, "%s", message);
        line_tally_add(reader->tally, reader->line, &earlier);
    }
    json_decref(reply);
    return true;
}

/* After a power cut, the end of a file may read as zeros. */
static bool only_zeros_follow(FILE *file)
{
    int byte;
    while ((byte = getc(file)) == 0)
        continue;
    return byte == EOF;
}

/* Checks the line whose head was read. Keeps it if it is complete and its key is not
 * REQUEST_KEY_CUT. */
static bool line_check(struct reader *reader, size_t head_size, struct failure *failure)
{
    struct output_file *output = reader->output;
    size_t text_size = strlen(reader->head.text);
    if (text_size < head_size &&
        ((!output->lines && text_size < REQUEST_KEY_AT) || !only_zeros_follow(reader->file)))
        return fail_foreign(reader, failure);
    if (!model_check(reader, failure))
        return false;
    ssize_t rest_size = getline(&reader->rest, &reader->rest_capacity, reader->file);
    if (head_agrees(reader, head_make(output, REQUEST_KEY_CUT), HEAD_BYTES))
        return true;
    if (reader->line > output->lines + 1)
        return fail_foreign(reader, failure); /* it follows a line that will be written again */
    if (rest_size <= 0 || reader->rest[rest_size - 1] != '\n')
        return true;
    if (!request_check(reader, failure) || !reply_check(reader, (size_t)rest_size, failure))
        return false;
    output->lines++;
    output->size += HEAD_BYTES + rest_size;
    return true;
}

static bool lines_check(struct reader *reader, struct failure *failure)
{
    for (reader->line = 1; !interrupt_signal(); reader->line++) {
        reader->head = (struct head){0};
        size_t head_size = fread(reader->head.text, 1, HEAD_BYTES, reader->file);
        if (ferror(reader->file))
            return fail_errno(failure, errno, "cannot read %s", reader->output->path);
        if (!head_size)
            return true;
        if (!line_check(reader, head_size, failure))
            return false;
    }
    return fail_quietly(failure);
}

bool output_file_resume(struct output_file *output, struct records *records,
                        struct line_tally *tally, struct failure *failure)
{
    struct reader reader = {.output = output, .records = records, .tally = tally};
    reader.file = fdopen(fcntl(output->descriptor, F_DUPFD_CLOEXEC, 0), "r");
    if (!reader.file)
        return fail_errno(failure, errno, "cannot read %s", output->path);
    bool ok = lines_check(&reader, failure);
    bool has_more = ftello(reader.file) > output->size;
    free(reader.rest);
    fclose(reader.file);
    if (ok && has_more && ftruncate(output->descriptor, output->size) != 0)
        return fail_errno(failure, errno, "cannot write %s", output->path);
    return ok;
}

/* ---- Writing -------------------------------------------------------------------------------- */

bool output_file_append(struct output_file *output, uint64_t request_key, const char *text,
                        struct failure *failure)
{
    SCOPED char *line = alloc_format("%s %s\n", head_make(output, request_key).text, text + 1);
    size_t size = strlen(line);
    for (size_t done = 0; done < size;) {
        ssize_t written = write(output->descriptor, line + done, size - done);
        if (written < 0 && errno != EINTR) {
            failure_format_errno(failure, errno, "cannot write %s", output->path);
            /* If this fails too, the next run removes the partial line. */
            (void)!ftruncate(output->descriptor, output->size);
            return false;
        }
        done += (size_t)MAX(written, 0);
    }
    output->lines++;
    output->size += (off_t)size;
    return true;
}

bool output_file_close(struct output_file *output, struct failure *failure)
{
    bool ok = fsync(output->descriptor) == 0 ||
              fail_errno(failure, errno, "cannot write %s", output->path);
    close(output->descriptor);
    return ok;
}
