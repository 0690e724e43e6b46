/* Tries more digits until the number is read back exactly. */
#include "cli/base/json_reals.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/alloc.h"
#include "cli/base/buffer.h"
#include "cli/base/json_quotes.h"

enum {
    REAL_BYTES = 32,
};

json_t *json_real_of_float(float number)
{
    char digits[REAL_BYTES];
    for (int count = FLT_DIG; count <= FLT_DECIMAL_DIG; count++) {
        snprintf(digits, sizeof digits, "%.*g", count, (double)number);
        if ((float)strtod(digits, NULL) == number)
            break;
    }
    return alloc_check(json_real(strtod(digits, NULL)));
}

static void real_append(struct buffer *text, double number)
{
    char digits[REAL_BYTES];
    for (int count = DBL_DIG; count <= DBL_DECIMAL_DIG; count++) {
        snprintf(digits, sizeof digits, "%.*g", count, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    buffer_format(text, strpbrk(digits, ".e") ? "%s" : "%s.0", digits);
}

char *json_dumps_with_short_reals(const json_t *value)
{
    SCOPED char *dumped = alloc_check(json_dumps(value, 0));
    struct buffer text = {0};
    struct json_quotes quotes = {0};
    for (char *at = dumped; *at;) {
        size_t whole = json_quotes_step(&quotes, *at) ? 0 : strspn(at, "-0123456789");
        if (whole && at[whole] == '.')
            real_append(&text, strtod(at, &at));
        else
            buffer_append(&text, at++, 1);
    }
    return text.bytes;
}
