/* Keeps the host's locale out of the text that the library writes. Only the calling thread's locale
 * is changed, and only for the moment. */
#pragma once

#include <locale.h>
#include <stdarg.h>
#include <stddef.h>

/* Returns what to leave with. */
locale_t c_locale_enter(void);
/* Accepts 0. */
void c_locale_leave(locale_t before);

/* vsnprintf, with a point for a decimal point. */
void c_locale_format(char *text, size_t size, const char *format, va_list arguments);
