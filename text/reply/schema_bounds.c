/* Looks only at the value after each key. The text is validated when it is parsed afterwards. */
#include "text/reply/schema_bounds.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/json_scan.h"

#define SPACE " \t\r\n"

static const struct {
    const char *key;
    double inside; /* the side that the allowed values are on */
} bounds[] = {
    {"\"minimum\"", INFINITY},    {"\"exclusiveMinimum\"", INFINITY},
    {"\"maximum\"", -INFINITY},   {"\"exclusiveMaximum\"", -INFINITY},
    {"\"maxLength\"", -INFINITY}, {"\"maxItems\"", -INFINITY},
};

/* Returns the end of the string, array or object at `start`, or the end of the text if the value is
 * cut short. */
static const char *value_skip(const char *start, const char *text_end)
{
    struct json_scan scan = {0};
    json_scan_value(&scan, start, (size_t)(text_end - start));
    return start + scan.at;
}

/* Where the value starts, if the string at `quote` is this key. Otherwise NULL. */
static const char *value_find(const char *quote, const char *key)
{
    if (strncmp(quote, key, strlen(key)) != 0)
        return NULL;
    const char *colon = quote + strlen(key) + strspn(quote + strlen(key), SPACE);
    return *colon == ':' ? colon + 1 + strspn(colon + 1, SPACE) : NULL;
}

/* An object in a const or an enum is data, in which a key such as "maximum" is no bound. */
static const char *key_skip(const char *quote, const char *text_end)
{
    const char *literal = value_find(quote, "\"const\"");
    literal = literal ? literal : value_find(quote, "\"enum\"");
    return value_skip(literal && (*literal == '{' || *literal == '[') ? literal : quote, text_end);
}

static bool is_large_integer(const char *value, char **end)
{
    errno = 0;
    strtoll(value, end, 10);
    return errno == ERANGE && **end != '.' && **end != 'e' && **end != 'E';
}

/* The real is written without a decimal point, which a locale could change. */
static void real_append(struct buffer *out, const char *integer, double inside)
{
    char real[DBL_MAX_10_EXP + sizeof "-1e0"];
    snprintf(real, sizeof real, "%.0fe0", nextafter(strtod(integer, NULL), inside));
    buffer_append(out, real, strlen(real));
}

void schema_bounds_rewrite(const char *text, struct buffer *out)
{
    const char *copied = text;
    const char *text_end = text + strlen(text);
    for (const char *at = text; (at = strchr(at, '"')); at = key_skip(at, text_end)) {
        for (size_t i = 0; i < COUNT_OF(bounds); i++) {
            const char *value = value_find(at, bounds[i].key);
            char *end;
            if (!value || !is_large_integer(value, &end))
                continue;
            buffer_append(out, copied, (size_t)(value - copied));
            real_append(out, value, bounds[i].inside);
            copied = end;
        }
    }
    buffer_append(out, copied, (size_t)(text_end - copied));
}
