/* Builds error messages, and names the statuses. */
#include "runtime/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/c_locale.h"
#include "runtime/integer.h"
#include "runtime/utf8.h"

const struct error error_out_of_memory = {TROUPE_NO_MEMORY, .message = "out of host memory"};

/* Replaces bytes that are not UTF-8. Messages quote files and requests, and end up in JSON. */
static void message_repair(char *message)
{
    size_t size = strlen(message);
    size_t at = utf8_valid_prefix(message, size);
    while (at < size) {
        message[at] = '?';
        at += utf8_valid_prefix(message + at, size - at);
    }
}

static void message_append(char *message, const char *cause)
{
    size_t size = strlen(message);
    int room = MAX(ERROR_MESSAGE_BYTES - (int)size - 3, 0);
    snprintf(message + size, ERROR_MESSAGE_BYTES - size, ": %.*s", room, cause);
    message_repair(message);
}

void error_format(struct error *error, troupe_status status, const char *field, const char *format,
                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    message_repair(error->message);
    error->status = status;
    error->field = field;
}

void error_prepend(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    message_append(error->message, cause.message);
}

void error_format_errno(struct error *error, int number, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(error->message, sizeof error->message, format, arguments);
    va_end(arguments);

    char cause[128];
    locale_t before = c_locale_enter(); /* a translated message might not be UTF-8 */
    message_append(error->message, strerror_r(number, cause, sizeof cause));
    c_locale_leave(before);
    error->field = NULL;
    if (number == ENOENT || number == ENOTDIR)
        error->status = TROUPE_NOT_FOUND;
    else
        error->status = number == ENOMEM ? TROUPE_NO_MEMORY : TROUPE_SYSTEM;
}

int error_sentence_size(const struct error *error)
{
    int size = (int)strlen(error->message);
    return size - (size > 0 && error->message[size - 1] == '.');
}

const char *troupe_status_name(troupe_status status)
{
    static const char *const names[] = {
        [TROUPE_OK] = "ok",
        [TROUPE_INVALID] = "invalid",
        [TROUPE_NOT_FOUND] = "not_found",
        [TROUPE_CORRUPT] = "corrupt",
        [TROUPE_UNSUPPORTED] = "unsupported",
        [TROUPE_NO_MEMORY] = "no_memory",
        [TROUPE_TOO_LONG] = "too_long",
        [TROUPE_TEMPLATE] = "template",
        [TROUPE_BUSY] = "busy",
        [TROUPE_TIMEOUT] = "timeout",
        [TROUPE_CANCELLED] = "cancelled",
        [TROUPE_STOPPED] = "stopped",
        [TROUPE_NOT_FINITE] = "not_finite",
        [TROUPE_DEVICE] = "device",
        [TROUPE_SYSTEM] = "system",
        [TROUPE_FORKED] = "forked",
    };
    return (size_t)status < COUNT_OF(names) ? names[status] : "unknown";
}
