/* Errors as values: a status and a sentence, to which callers prepend context. The caller owns the
 * storage, so reporting an error cannot itself fail. A function that can fail returns false (or
 * NULL) and fills its last argument. */
#pragma once

#include <troupe.h>

enum {
    ERROR_MESSAGE_BYTES = 1024,
};

struct error {
    troupe_status status;
    const char *field; /* a string literal that names the option or request field, or NULL */
    char message[ERROR_MESSAGE_BYTES];
};

extern const struct error error_out_of_memory;

#define PRINTF_LIKE(at) __attribute__((format(printf, (at), (at) + 1)))

/* Messages are cut to fit, and bytes that are not UTF-8 become '?'. */
PRINTF_LIKE(4)
void error_format(struct error *error, troupe_status status, const char *field, const char *format,
                  ...);
PRINTF_LIKE(2) void error_prepend(struct error *error, const char *format, ...);
PRINTF_LIKE(3) void error_format_errno(struct error *error, int number, const char *format, ...);

/* The message's length without any final full stop, so that "%.*s. " can precede another
 * sentence. */
int error_sentence_size(const struct error *error);

/* Each macro evaluates to false, in a way that static analysers can see. So a function can end with
 * `return error_set(error, status, ...);` */
#define error_set(error, status, ...) \
    (error_format(error, status, NULL, __VA_ARGS__), error_false())
#define error_invalid(error, field, ...) \
    (error_format(error, TROUPE_INVALID, field, __VA_ARGS__), error_false())
#define error_no_memory(error) (*(error) = error_out_of_memory, error_false())
/* "<context>: <the system's words for errno `number`>" */
#define error_errno(error, number, ...) \
    (error_format_errno(error, number, __VA_ARGS__), error_false())
/* "<context>: <the message so far>" */
#define error_wrap(error, ...) (error_prepend(error, __VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}
