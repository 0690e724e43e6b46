/* A log in a file, with a time and a level on each line. When it is full it becomes FILE.1, which
 * becomes FILE.2, and so on. One thread at a time may write. */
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
/* A message with its level and the present time, as text to free. */
char *log_file_line(troupe_log_level level, const char *message);
void log_file_write(struct log_file *log, const char *line);
/* Writes all of the line, however long that takes, unless the descriptor fails. It takes no lock of
 * stdio's, for which `exit` might wait. */
void log_write(int descriptor, const char *line);

/* "error" to "debug". */
const char *log_level_name(troupe_log_level level);
