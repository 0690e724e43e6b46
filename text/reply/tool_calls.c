/* Extracts each call's name and arguments. The arguments are passed on as the model wrote them, so
 * that no number is rounded. */
#include "text/reply/tool_calls.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/json_text.h"
#include "text/json_scan.h"

enum {
    ID_SIZE = 9, /* letters and digits, as Mistral's templates require */
};

struct span {
    const char *bytes;
    size_t size;
};

/* Returns the next string, array or object, from `*at`, that is directly inside `outer`, which is
 * valid JSON. */
static struct span inner_next(struct span outer, size_t *at)
{
    struct json_scan scan = {.at = *at};
    if (!outer.bytes || !json_scan_value(&scan, outer.bytes, outer.size - 1))
        return (struct span){0};
    size_t start = *at + strcspn(outer.bytes + *at, "\"[{");
    *at = scan.at;
    return (struct span){outer.bytes + start, scan.at - start};
}

/* The text of a member that is known to be an object. */
static struct span member_find(struct span object, const char *key)
{
    size_t at = 1;
    for (struct span inner; (inner = inner_next(object, &at)).bytes;) {
        const char *rest = object.bytes + at;
        if (inner.size == strlen(key) + 2 && memcmp(inner.bytes + 1, key, strlen(key)) == 0 &&
            rest[strspn(rest, " \t\r\n")] == ':')
            return inner_next(object, &at);
    }
    return (struct span){0};
}

/* Models confuse "arguments" with "parameters", and some put the arguments in a string. */
static struct span arguments_find(const json_t *call, struct span text)
{
    const char *key = json_object_get(call, "arguments") ? "arguments" : "parameters";
    const json_t *arguments = json_object_get(call, key);
    const char *string = json_string_value(arguments);
    if (string && *string)
        return string[0] == '{' ? (struct span){string, strlen(string)} : (struct span){0};
    if (string || !arguments || json_is_null(arguments))
        return (struct span){"{}", 2};
    return json_is_object(arguments) ? member_find(text, key) : (struct span){0};
}

/* With no marker, an object is a call only if it names a tool. */
static bool name_is_accepted(const struct reply_style *style, const char *name)
{
    bool is_accepted = name && *name && style->markup->calls->start;
    for (size_t i = 0; name && !is_accepted && i < style->tool_count; i++)
        is_accepted |= strcmp(name, style->tool_names[i]) == 0;
    return is_accepted;
}

static void call_open(struct reply_parts *calls, const char *name, uint64_t seed)
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    char id[ID_SIZE + 1] = {0};
    uint64_t bits = XXH64(&seed, sizeof seed, 0);
    for (int i = 0; i < ID_SIZE; i++, bits /= sizeof digits - 1)
        id[i] = digits[bits % (sizeof digits - 1)];
    reply_parts_add(calls, (troupe_part){TROUPE_PART_CALL, name, strlen(name), id});
}

static bool call_append(const struct reply_style *style, const json_t *call, struct span text,
                        uint64_t seed, struct reply_parts *calls)
{
    const char *name = json_string_value(json_object_get(call, "name"));
    if (!name_is_accepted(style, name))
        return false;
    struct span arguments = arguments_find(call, text);
    call_open(calls, name, seed);
    reply_parts_add(
        calls, (troupe_part){TROUPE_PART_ARGUMENTS, arguments.bytes, .text_size = arguments.size});
    return arguments.bytes;
}

uint32_t tool_calls_read(struct call_text text, struct reply_parts *calls)
{
    json_error_t syntax;
    json_t *parsed =
        json_text_parse(text.bytes, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &syntax);
    calls->strings.failed |= !parsed && json_error_code(&syntax) == json_error_out_of_memory;
    bool is_list = json_is_array(parsed);
    size_t count = is_list ? json_array_size(parsed) : parsed != NULL;
    if (text.style->is_single_call && count > 1)
        count = 1;
    struct span whole = {text.bytes, text.size};
    size_t count_before = reply_parts_count(calls);
    for (size_t i = 0, at = 1; i < count; i++) {
        if (!call_append(text.style, is_list ? json_array_get(parsed, i) : parsed,
                         is_list ? inner_next(whole, &at) : whole, text.id_seed + i, calls)) {
            reply_parts_truncate(calls, count_before);
            count = 0;
        }
    }
    json_decref(parsed);
    return (uint32_t)count;
}
