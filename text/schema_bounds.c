/* Looks only at what follows each string, since the text is parsed afterwards. */
#include "text/schema_bounds.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"

#define SPACE " \t\r\n"

static const struct {
    const char *key;
    double inside; /* the side that the allowed values are on */
} bounds[] = {
    {"\"minimum\"", INFINITY},    {"\"exclusiveMinimum\"", INFINITY},
    {"\"maximum\"", -INFINITY},   {"\"exclusiveMaximum\"", -INFINITY},
    {"\"maxLength\"", -INFINITY}, {"\"maxItems\"", -INFINITY},
};

static const char *string_skip(const char *quote)
{
    const char *at = quote + 1;
    for (; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return *at ? at + 1 : at;
}

/* Where an integer that is too large starts, if one is the value after this key. Otherwise NULL. */
static const char *large_value_find(const char *key_end, char **end)
{
    const char *colon = key_end + strspn(key_end, SPACE);
    if (*colon != ':')
        return NULL;
    const char *value = colon + 1 + strspn(colon + 1, SPACE);
    errno = 0;
    strtoll(value, end, 10);
    bool is_real = **end == '.' || **end == 'e' || **end == 'E';
    return errno == ERANGE && !is_real ? value : NULL;
}

void schema_bounds_rewrite(const char *text, struct buffer *out)
{
    const char *copied = text;
    for (const char *key = strchr(text, '"'); key; key = strchr(string_skip(key), '"')) {
        for (size_t i = 0; i < COUNT_OF(bounds); i++) {
            size_t size = strlen(bounds[i].key);
            char *end;
            const char *value =
                strncmp(key, bounds[i].key, size) == 0 ? large_value_find(key + size, &end) : NULL;
            if (!value)
                continue;
            char
                real[DBL_MAX_10_EXP + sizeof "-1e0"]; /* with no point, which a locale may change */
            snprintf(real, sizeof real, "%.0fe0", nextafter(strtod(value, NULL), bounds[i].inside));
            buffer_append(out, copied, (size_t)(value - copied));
            buffer_append(out, real, strlen(real));
            copied = end;
        }
    }
    buffer_append(out, copied, strlen(copied));
}
