/* Logging through the host's callback. The library itself never prints. */
#pragma once

#include "runtime/error.h"

struct log {
    troupe_log_fn *write; /* NULL for silence */
    void *context;
};

PRINTF_LIKE(3)
void log_write(const struct log *log, troupe_log_level level, const char *format, ...);
