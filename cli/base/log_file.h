/* A log in a file, with a time and a level on each line. When it is full it becomes FILE.1, which
 * becomes FILE.2, and so on. Any thread may write. */
#pragma once

#include "cli/base/failure.h"

struct log_rotation {
    uint64_t most_bytes; /* 0: it is never full */
    uint32_t old_files;
};

struct log_file;

/* It lasts as long as the process, and so must `path`. */
struct log_file *log_file_open(const char *path, struct log_rotation rotation,
                               struct failure *failure);
void log_file_write(struct log_file *log, troupe_log_level level, const char *message);

/* "error" to "debug". */
const char *log_level_name(troupe_log_level level);
