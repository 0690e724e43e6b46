/* The program's errors, as values that the caller owns. A function that can fail returns false (or
 * NULL) and fills its last argument. */
#pragma once

#include <troupe.h>

#define PRINTF_LIKE(at) __attribute__((format(printf, (at), (at) + 1)))

struct failure {
    troupe_status status;
    bool is_usage;  /* the command line or the config file is at fault */
    char field[64]; /* the option or request field at fault, or "" */
    char message[2048];
};

PRINTF_LIKE(4)
void failure_format(struct failure *failure, troupe_status status, const char *field,
                    const char *format, ...);
PRINTF_LIKE(2) void failure_prepend(struct failure *failure, const char *format, ...);
PRINTF_LIKE(3)
void failure_format_errno(struct failure *failure, int number, const char *format, ...);
void failure_copy(struct failure *failure, const troupe_error *error);

/* Each macro evaluates to false, in a way that static analysers can see. So a function can end with
 * `return fail(failure, status, ...);` */
#define fail(failure, status, ...) \
    (failure_format(failure, status, NULL, __VA_ARGS__), failure_false())
#define fail_field(failure, field, ...) \
    (failure_format(failure, TROUPE_INVALID, field, __VA_ARGS__), failure_false())
#define fail_usage(failure, ...)                                                             \
    (failure_format(failure, TROUPE_INVALID, NULL, __VA_ARGS__), (failure)->is_usage = true, \
     failure_false())
/* "<context>: <the system's words for errno `number`>" */
#define fail_errno(failure, number, ...) \
    (failure_format_errno(failure, number, __VA_ARGS__), failure_false())
/* "<context>: <the message so far>" */
#define fail_wrap(failure, ...) (failure_prepend(failure, __VA_ARGS__), failure_false())

static inline bool failure_false(void)
{
    return false;
}

/* Copies an error from the library, and releases it. */
static inline bool fail_with(struct failure *failure, troupe_error *error)
{
    failure_copy(failure, error);
    troupe_error_release(error);
    return false;
}

/* Ends a command without a message: after Ctrl-C, when stdout has lost its reader, or when the
 * command's output has already given the reason. */
static inline bool fail_quietly(struct failure *failure)
{
    *failure = (struct failure){.status = TROUPE_CANCELLED};
    return false;
}
