/* The program's output: results on stdout, and logs and progress on stderr. */
#pragma once

#include "cli/base/log_file.h"

/* Call before anything opens a descriptor. */
void console_open(void);
/* Whether stderr is a terminal that can move its cursor. */
bool console_is_terminal(void);
void console_set_level(troupe_log_level level);
/* From now on logging never blocks: lines are queued, and dropped if the queue is full. With a
 * `file`, the lines go there, and errors go to stderr as well. Call it once, before any thread
 * starts. */
bool console_log_in_background(struct log_file *file, struct failure *failure);
uint64_t console_dropped_lines(void);

/* Writes all the bytes to stdout, unbuffered. If stdout's reader has gone, it fails quietly. */
bool console_write(const char *bytes, size_t size, struct failure *failure);
bool console_write_line(const char *text, struct failure *failure);

/* Any thread may log. */
PRINTF_LIKE(2) void console_log(troupe_log_level level, const char *format, ...);

/* Shows a bar on a terminal, and elsewhere a line every few seconds. Quick work shows nothing. */
void console_progress(const char *label, uint64_t done, uint64_t total);
void console_progress_end(void);

struct size_text {
    char text[24];
};

/* Such as "256.6 MiB". */
struct size_text size_text(uint64_t bytes);
