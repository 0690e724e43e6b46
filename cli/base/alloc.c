/* Allocates memory, or exits. */
#include "cli/base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *alloc_check(void *pointer)
{
    if (!pointer) {
        fputs("troupe: error: out of host memory\n", stderr);
        _exit(EXIT_FAILURE);
    }
    return pointer;
}

void *alloc_zeroed(size_t count, size_t size)
{
    return alloc_check(calloc(count ? count : 1, size));
}

char *alloc_vformat(const char *format, va_list arguments)
{
    char *string;
    return alloc_check(vasprintf(&string, format, arguments) < 0 ? NULL : string);
}

char *alloc_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *string = alloc_vformat(format, arguments);
    va_end(arguments);
    return string;
}

void alloc_free_string(char **string)
{
    free(*string);
}
