/* Parsing and printing of JSON. */
#include "cli/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/buffer.h"

enum {
    PARSE_FLAGS = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY,
};

/* jansson's integers are signed. Parses the text again, with the number that ends at `end` written
 * as its two's complement, and keeps the result only if that number was the seed. */
static json_t *parse_with_unsigned_seed(const char *text, size_t size, size_t end)
{
    size_t start = end;
    while (start > 0 && isdigit((unsigned char)text[start - 1]))
        start--;
    SCOPED char *digits = alloc_format("%.*s", (int)(end - start), text + start);
    errno = 0;
    json_int_t seed = (json_int_t)strtoull(digits, NULL, 10);
    if (errno || seed >= 0)
        return NULL;

    SCOPED char *signed_digits = alloc_format("%" JSON_INTEGER_FORMAT, seed);
    struct buffer patched = {0};
    buffer_append(&patched, text, start);
    buffer_append(&patched, signed_digits, strlen(signed_digits));
    buffer_append(&patched, text + end, size - end);
    json_t *value = json_loadb(patched.bytes, patched.size, PARSE_FLAGS, NULL);
    buffer_free(&patched);
    const json_t *body = json_object_get(value, "body"); /* in a Batch API envelope */
    if (json_integer_value(json_object_get(body ? body : value, "seed")) == seed)
        return value;
    json_decref(value);
    return NULL;
}

static void describe_error(const json_error_t *error, struct failure *failure)
{
    SCOPED char *place = error->line > 1
                             ? alloc_format("line %d, column %d", error->line, error->column)
                             : alloc_format("column %d", error->column);
    if (json_error_code(error) == json_error_invalid_utf8)
        failure_format(failure, TROUPE_INVALID, NULL,
                       "the text is not UTF-8 at %s. Save it as UTF-8, or convert it from its "
                       "encoding as in `iconv -f GBK -t UTF-8`",
                       place);
    else
        failure_format(failure, TROUPE_INVALID, NULL, "invalid JSON at %s: %s", place, error->text);
}

json_t *json_parse_object(const char *text, size_t size, struct failure *failure)
{
    json_error_t error;
    json_t *value = json_loadb(text, size, PARSE_FLAGS, &error);
    if (!value && json_error_code(&error) == json_error_numeric_overflow)
        value = parse_with_unsigned_seed(text, size, (size_t)error.position);
    if (json_is_object(value))
        return value;
    if (value)
        failure_format(failure, TROUPE_INVALID, NULL, "expected a JSON object, in braces");
    else
        describe_error(&error, failure);
    json_decref(value);
    return NULL;
}

void json_estimate_add(struct json_estimate *estimate, const char *text, size_t size)
{
    /* A comma counts for a number and its array slot, and a colon for a hash table entry. */
    static const uint8_t bytes_of[256] = {
        ['{'] = 224, ['['] = 144, ['"'] = 48, [','] = 48, [':'] = 64};
    struct json_estimate now = *estimate;
    for (size_t i = 0; i < size; i++) {
        if (!json_quotes_step(&now.quotes, text[i]))
            now.tree_bytes += bytes_of[(unsigned char)text[i]];
    }
    *estimate = now;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

const char *json_c_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

json_t *json_string_lossy(const char *text, size_t size)
{
    json_t *string = json_stringn(text ? text : "", size);
    if (string || !text)
        return alloc_check(string);
    SCOPED char *ascii = alloc_zeroed(size, 1);
    for (size_t i = 0; i < size; i++)
        ascii[i] = isascii(text[i]) ? text[i] : '?';
    return alloc_check(json_stringn(ascii, size));
}

json_t *json_token_array(const int32_t *tokens, size_t count)
{
    json_t *array = alloc_check(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, alloc_check(json_integer(tokens[i])));
    return array;
}

char *json_to_text(json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_REAL_PRECISION(FLT_DECIMAL_DIG));
    json_decref(value);
    return alloc_check(text);
}
