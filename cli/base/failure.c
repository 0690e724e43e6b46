/* Builds the messages of failures. */
#include "cli/base/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Messages quote input, which must not be able to send control codes to a terminal. */
static void hide_controls(char *text)
{
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' && *text != '\n' && *text != '\t')
            *text = '?';
    }
}

static void format_with_cause(struct failure *failure, const char *cause, const char *format,
                              va_list arguments)
{
    char *message = failure->message;
    vsnprintf(message, sizeof failure->message, format, arguments);
    size_t size = strlen(message);
    if (cause && snprintf(message + size, sizeof failure->message - size, ": %s", cause) < 0)
        message[size] = '\0';
    hide_controls(message);
}

void failure_format(struct failure *failure, troupe_status status, const char *field,
                    const char *format, ...)
{
    *failure = (struct failure){.status = status};
    snprintf(failure->field, sizeof failure->field, "%s", field ? field : "");
    va_list arguments;
    va_start(arguments, format);
    format_with_cause(failure, NULL, format, arguments);
    va_end(arguments);
}

void failure_prepend(struct failure *failure, const char *format, ...)
{
    struct failure cause = *failure;
    if (!cause.message[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    format_with_cause(failure, cause.message, format, arguments);
    va_end(arguments);
}

void failure_format_errno(struct failure *failure, int number, const char *format, ...)
{
    *failure = (struct failure){.status = number == ENOENT ? TROUPE_NOT_FOUND : TROUPE_SYSTEM};
    va_list arguments;
    va_start(arguments, format);
    format_with_cause(failure, strerror(number), format, arguments);
    va_end(arguments);
}

void failure_copy(struct failure *failure, const troupe_error *error)
{
    failure_format(failure, error->status, error->field, "%s", error->message);
}
