/* Keeps the host's locale out of the text that the library writes. Only the calling thread's locale
 * is changed, and only between enter and leave. */
#pragma once

#include <locale.h>
#include <stdarg.h>
#include <stddef.h>

/* Switches to the "C" locale, and returns the previous one for c_locale_leave. */
locale_t c_locale_enter(void);
/* Accepts 0. */
void c_locale_leave(locale_t before);

/* vsnprintf in the "C" locale, so the decimal point is always ".". */
void c_locale_format(char *text, size_t size, const char *format, va_list arguments);
