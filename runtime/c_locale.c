/* Swaps a thread's locale. The C library has a static "C" locale, so newlocale allocates
 * nothing. */
#include "runtime/c_locale.h"

#include <stdio.h>

locale_t c_locale_enter(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : plain;
}

void c_locale_leave(locale_t before)
{
    if (before)
        freelocale(uselocale(before));
}

void c_locale_format(char *text, size_t size, const char *format, va_list arguments)
{
    locale_t before = c_locale_enter();
    vsnprintf(text, size, format, arguments);
    c_locale_leave(before);
}
