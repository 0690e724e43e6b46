/* Parsing and printing of JSON. */
#include "cli/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/json_repair.h"

enum {
    PARSE_FLAGS = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY,
};

int json_dump_append(const char *bytes, size_t size, void *buffer)
{
    buffer_append(buffer, bytes, size);
    return 0;
}

static json_t *parse_repaired(const char *text, size_t size, enum json_huge_numbers huge,
                              json_error_t *error)
{
    struct buffer repaired = {0};
    json_repair(text, size, huge, json_dump_append, &repaired);
    json_t *value = json_loadb(repaired.bytes, repaired.size, PARSE_FLAGS, error);
    buffer_free(&repaired);
    return value;
}

/* The request itself, which may be in a Batch API envelope. */
static json_t *request_of(json_t *value)
{
    json_t *body = json_object_get(value, "body");
    return body ? body : value;
}

/* jansson's integers are signed, so a seed above INT64_MAX has been rounded to a real. Returns its
 * bits as a negative number, or 0 if the seed is not such an integer. */
static json_int_t unsigned_seed_read(const char *text, size_t size)
{
    json_t *value = parse_repaired(text, size, JSON_HUGE_AS_STRING, NULL);
    const char *digits = json_string_value(json_object_get(request_of(value), "seed"));
    errno = 0;
    json_int_t seed = digits && !digits[strspn(digits, "0123456789")]
                          ? (json_int_t)strtoull(digits, NULL, 10)
                          : 0;
    bool is_read = errno == 0;
    json_decref(value);
    return is_read ? seed : 0;
}

/* Only one tree is in memory at a time. */
static json_t *parse_leniently(const char *text, size_t size, json_error_t *error)
{
    json_t *value = parse_repaired(text, size, JSON_HUGE_AS_REAL, error);
    if (json_real_value(json_object_get(request_of(value), "seed")) < 0x1p63)
        return value;
    json_decref(value);
    json_int_t seed = unsigned_seed_read(text, size);
    value = parse_repaired(text, size, JSON_HUGE_AS_REAL, error);
    if (seed)
        json_object_set_new(request_of(value), "seed", json_integer(seed));
    return value;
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
    if (!value)
        value = parse_leniently(text, size, &error);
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

struct buffer json_without_space(const char *text, size_t size)
{
    struct buffer compact = {alloc_zeroed(size + 1, 1), .capacity = size + 1};
    struct json_quotes quotes = {0};
    for (size_t i = 0; i < size; i++) {
        char byte = text[i];
        bool is_space = byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
        if (json_quotes_step(&quotes, byte) || !is_space)
            compact.bytes[compact.size++] = byte;
    }
    return compact;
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
