/* Python's ways to fill in a pattern. The pattern and what fills it each keep their marks. */
#pragma once

#include "text/template/values/value.h"

/* pattern % values */
struct str format_percent(struct sandbox *box, struct str pattern, struct value values);
/* pattern.format(*positional, **named) */
struct str format_braces(struct sandbox *box, struct str pattern, struct list positional,
                         const struct dict *named);
/* The sandbox's time, in the local zone and in English. */
struct str format_time(struct sandbox *box, struct str pattern);

enum alignment {
    ALIGN_LEFT = '<',
    ALIGN_RIGHT = '>',
    ALIGN_CENTER = '^',
    ALIGN_AFTER_SIGN = '=',
};

/* Writes `s` among `count` copies of `fill`. */
void format_pad(struct writer *out, struct str s, enum alignment alignment, struct str fill,
                int64_t count);
