/* Formats a log line on the stack and hands it to the host. */
#include "runtime/log.h"

#include <stdarg.h>

#include "runtime/c_locale.h"

void log_write(const struct log *log, troupe_log_level level, const char *format, ...)
{
    if (!log->write)
        return;
    char message[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(message, sizeof message, format, arguments);
    va_end(arguments);
    log->write(log->context, level, message);
}
