/* A log file, with a time and a level on each line. A full file is renamed to FILE.1, the old
 * FILE.1 to FILE.2, and so on. One thread at a time may write. */
#pragma once

#include "cli/base/failure.h"

struct log_rotation {
    uint64_t max_bytes; /* 0: never rotate */
    uint32_t old_files;
};

struct log_file;

/* The log is never closed, so `path` must stay valid until the process ends. */
struct log_file *log_file_open(const char *path, struct log_rotation rotation,
                               struct failure *failure);
/* Formats a message with its level and the current time. The caller frees the result. */
char *log_file_line(troupe_log_level level, const char *message);
void log_file_write(struct log_file *log, const char *line);
/* Writes all of the line, however long that takes, unless the descriptor fails. It avoids stdio,
 * because `exit` might wait for a stream's lock. */
void log_write(int descriptor, const char *line);

/* "error" to "debug". */
const char *log_level_name(troupe_log_level level);
