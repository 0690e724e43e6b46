/* What the program adds to jansson: readable errors, lenient reading and exact floats. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/base/failure.h"
#include "cli/base/json_quotes.h"

#include <jansson.h>

/* Parses one JSON object. Strings may hold NUL, and keys may not repeat. Half of a surrogate pair
 * becomes U+FFFD, and a number beyond 64 bits the nearest real. A "seed" from INT64_MAX to
 * UINT64_MAX comes back as the integer with the same bits. */
json_t *json_parse_object(const char *text, size_t size, struct failure *failure);

/* An upper bound on the memory of jansson's tree for a text, not counting the characters of its
 * strings. It is found without parsing, and the text may come in pieces. Start with it zeroed. */
struct json_estimate {
    size_t tree_bytes;
    struct json_quotes quotes;
};

void json_estimate_add(struct json_estimate *estimate, const char *text, size_t size);

/* The text without the white space between its tokens. The caller frees it. */
struct buffer json_without_space(const char *text, size_t size);

/* As json_object_get, but NULL for null too: clients send null for a field that they leave out. */
json_t *json_member(const json_t *object, const char *key);
/* The value of a string that holds no NUL, or else NULL. */
const char *json_c_string(const json_t *value);
/* If the text is not UTF-8, every byte outside ASCII becomes '?'. */
json_t *json_string_lossy(const char *text, size_t size);
json_t *json_token_array(const int32_t *tokens, size_t count);

/* A json_dump_callback_t that appends to a struct buffer. */
int json_dump_append(const char *bytes, size_t size, void *buffer);
/* Releases `value`, and returns text for the caller to free. Reals have enough digits to restore a
 * float. */
char *json_to_text(json_t *value, size_t flags);
