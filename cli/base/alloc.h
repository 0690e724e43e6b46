/* Allocation for the program. Unlike the library, the program exits with a message when memory runs
 * out, so nothing here returns NULL. */
#pragma once

#include <stdarg.h>

#include "cli/base/failure.h"

/* Returns `pointer`, or exits if it is NULL. */
__attribute__((returns_nonnull)) void *alloc_check(void *pointer);
__attribute__((returns_nonnull)) void *alloc_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) PRINTF_LIKE(1) char *alloc_format(const char *format, ...);

__attribute__((returns_nonnull, format(printf, 1, 0))) char *alloc_vformat(const char *format,
                                                                           va_list arguments);

/* jemalloc's control function. NULL in a build with sanitizers, which has no jemalloc. */
__attribute__((weak)) int mallctl(const char *name, void *value, size_t *size, void *new_value,
                                  size_t new_size);

/* Frees a string when its variable leaves scope: `SCOPED char *path = alloc_format(...);` */
#define SCOPED __attribute__((cleanup(alloc_free_string)))
void alloc_free_string(char **string);
