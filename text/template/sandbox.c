/* Enters and leaves a sandbox, and keeps its memory within bounds. */
#include "text/template/sandbox.h"

#include <stdarg.h>
#include <string.h>

#include "runtime/byte_size.h"
#include "runtime/c_locale.h"

bool sandbox_run(struct sandbox *box, void (*work)(struct sandbox *, void *), void *argument)
{
    if (setjmp(box->jump))
        return false;
    work(box, argument);
    return true;
}

void sandbox_abandon(struct sandbox *box)
{
    longjmp(box->jump, 1);
}

void sandbox_fail(struct sandbox *box, const char *format, ...)
{
    char cause[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(cause, sizeof cause, format, arguments);
    va_end(arguments);

    if (box->at.line)
        error_set(box->error, TROUPE_TEMPLATE, "chat template, line %u, column %u: %s",
                  box->at.line, box->at.column, cause);
    else
        error_set(box->error, TROUPE_TEMPLATE, "chat template: %s", cause);
    sandbox_abandon(box);
}

void *sandbox_new(struct sandbox *box, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SANDBOX_MAX_BYTES ||
        box->arena->total_bytes > SANDBOX_MAX_BYTES - total)
        sandbox_fail(box, "over the limit of %s of memory. Shorten the chat",
                     byte_size(SANDBOX_MAX_BYTES).text);
    sandbox_limit_check(box, box->arena->total_bytes + total, RENDER_MEMORY_PER_BYTE);
    void *memory = arena_new(box->arena, count, size);
    if (!memory) {
        error_no_memory(box->error);
        sandbox_abandon(box);
    }
    return memory;
}

void *sandbox_grow(struct sandbox *box, const void *old, size_t count, size_t capacity, size_t size)
{
    void *grown = sandbox_new(box, capacity, size);
    return count ? memcpy(grown, old, count * size) : grown;
}
