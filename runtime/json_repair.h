/* Rewrites what is valid JSON, and comes from real clients, but jansson refuses: half of a
 * surrogate pair, and a number beyond int64 or double. Every other byte stays. The troupe program
 * uses this too, so it needs nothing else of the library. */
#pragma once

#include <ctype.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* What a number that is too large becomes. A lone surrogate always becomes U+FFFD. */
enum json_huge_numbers {
    JSON_HUGE_AS_REAL,   /* the nearest double */
    JSON_HUGE_AS_STRING, /* a string, which keeps its digits */
};

struct json_repair {
    const char *copied; /* the text before this has been passed to `add` */
    const char *end;
    json_dump_callback_t add;
    void *context;
};

static inline void json_repair_replace(struct json_repair *repair, const char *at, size_t size,
                                       const char *replacement)
{
    repair->add(repair->copied, (size_t)(at - repair->copied), repair->context);
    repair->add(replacement, strlen(replacement), repair->context);
    repair->copied = at + size;
}

enum {
    JSON_ESCAPE_SIZE = sizeof "\\uD800" - 1,
    JSON_SURROGATE_MASK = 0xFC00,
    JSON_HIGH_SURROGATE = 0xD800,
    JSON_LOW_SURROGATE = 0xDC00,
};

static inline bool json_repair_is_surrogate(const struct json_repair *repair, const char *at,
                                            long half)
{
    if (repair->end - at < JSON_ESCAPE_SIZE || at[0] != '\\' || at[1] != 'u')
        return false;
    char digits[] = {at[2], at[3], at[4], at[5], '\0'};
    return isxdigit((unsigned char)digits[0]) &&
           (strtol(digits, NULL, 16) & JSON_SURROGATE_MASK) == half;
}

/* These two take the start of a string's contents or of a number, and return its end. */
static inline const char *json_repair_string(struct json_repair *repair, const char *at)
{
    while (at < repair->end && *at != '"') {
        bool is_high = json_repair_is_surrogate(repair, at, JSON_HIGH_SURROGATE);
        if (is_high && json_repair_is_surrogate(repair, at + JSON_ESCAPE_SIZE, JSON_LOW_SURROGATE))
            at += JSON_ESCAPE_SIZE;
        else if (is_high || json_repair_is_surrogate(repair, at, JSON_LOW_SURROGATE))
            json_repair_replace(repair, at, JSON_ESCAPE_SIZE, "\\ufffd");
        at += *at == '\\' && at + 1 < repair->end ? 2 : 1;
    }
    return at < repair->end ? at + 1 : at;
}

static inline bool json_repair_overflows(const char *number, size_t size, size_t flags)
{
    json_error_t error;
    json_t *value = json_loadb(number, size, JSON_DECODE_ANY | flags, &error);
    bool is_read = value != NULL;
    json_decref(value);
    return !is_read && json_error_code(&error) == json_error_numeric_overflow &&
           (size_t)error.position == size;
}

static inline const char *json_repair_number(struct json_repair *repair, const char *at,
                                             enum json_huge_numbers huge)
{
    size_t size = 0;
    bool has_exponent = false;
    for (; at + size < repair->end && at[size] && strchr("0123456789+-.eE", at[size]); size++)
        has_exponent |= at[size] == 'e' || at[size] == 'E';
    bool is_short = !has_exponent && size < strlen("9223372036854775808");
    if (is_short || !json_repair_overflows(at, size, 0))
        return at + size;
    if (huge == JSON_HUGE_AS_STRING) {
        json_repair_replace(repair, at, 0, "\"");
        json_repair_replace(repair, at + size, 0, "\"");
    } else if (json_repair_overflows(at, size, JSON_DECODE_INT_AS_REAL)) {
        size_t sign_size = *at == '-';
        json_repair_replace(repair, at + sign_size, size - sign_size, "1.7976931348623157e308");
    } else {
        json_repair_replace(repair, at + size, 0, "e0");
    }
    return at + size;
}

/* Passes the repaired text to `add`, in pieces. Its time is proportional to the text. */
static inline void json_repair(const char *text, size_t size, enum json_huge_numbers huge,
                               json_dump_callback_t add, void *context)
{
    struct json_repair repair = {text, text + size, add, context};
    for (const char *at = text; at < repair.end;) {
        if (*at == '"')
            at = json_repair_string(&repair, at + 1);
        else if (*at == '-' || isdigit((unsigned char)*at))
            at = json_repair_number(&repair, at, huge);
        else
            at++;
    }
    json_repair_replace(&repair, repair.end, 0, "");
}
