/* The file of `batch --output-file`. Each line starts with a key that names its model and its
 * request, so the file alone says which job it belongs to, and how far that job has come.
 * Always: the file is not changed until all of it is known to belong to this job. */
#pragma once

#include "cli/commands/lines.h"
#include "cli/settings/settings.h"

/* The request key on the error line for a request that was cut short by the end of the input. The
 * input's writer may simply have been stopped, so the next run answers that request again. */
#define REQUEST_KEY_CUT UINT64_C(0)

struct output_file {
    const char *path;
    int descriptor;
    uint64_t model_key; /* the caller sets it before output_file_resume */
    uint64_t lines;     /* complete lines that are kept */
    off_t size;         /* the bytes of those lines */
};

/* Opens or creates the file, and locks it against other runs. */
bool output_file_open(struct output_file *output, const struct settings *settings,
                      const struct input *input, struct failure *failure);
/* Consumes a record for each line that the file has, counts the errors among those lines, and
 * removes a partial last line. Fails if the file belongs to another job. */
bool output_file_resume(struct output_file *output, struct records *records,
                        struct line_tally *tally, struct failure *failure);
/* `text` is a JSON object. On failure the file still ends with its last whole line. */
bool output_file_append(struct output_file *output, uint64_t request_key, const char *text,
                        struct failure *failure);
/* Fails if the lines did not reach the disk. */
bool output_file_close(struct output_file *output, struct failure *failure);
