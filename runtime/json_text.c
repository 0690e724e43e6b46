/* Works around jansson's handling of the decimal point.
 *
 * jansson 2.14 replaces "." with the first byte of the locale's decimal point, and aborts if that
 * has two bytes, as in Pashto. So such a locale is swapped for "C". Any other locale is left in
 * place: jansson calls localeconv, whose result all threads share, so a thread in a different
 * locale would corrupt the host's own calls of jansson or localeconv. */
#include "runtime/json_text.h"

#include <langinfo.h>
#include <string.h>

#include "runtime/c_locale.h"

static locale_t wide_point_avoid(void)
{
    return strlen(nl_langinfo(RADIXCHAR)) > 1 ? c_locale_enter() : (locale_t)0;
}

json_t *json_text_parse(const char *text, size_t size, size_t flags, json_error_t *syntax)
{
    locale_t before = wide_point_avoid();
    json_t *value = json_loadb(text, size, flags, syntax);
    c_locale_leave(before);
    return value;
}

static int piece_append(const char *bytes, size_t size, void *out)
{
    return buffer_append(out, bytes, size) ? 0 : -1;
}

void json_text_append(struct buffer *out, const json_t *value, size_t flags)
{
    locale_t before = wide_point_avoid();
    json_dump_callback(value, piece_append, out, flags);
    c_locale_leave(before);
}

void json_text_repair(struct buffer *out, const char *text, size_t size,
                      enum json_huge_numbers huge)
{
    locale_t before = wide_point_avoid();
    json_repair(text, size, huge, piece_append, out);
    c_locale_leave(before);
}
