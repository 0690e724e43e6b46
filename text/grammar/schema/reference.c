/* Decodes a JSON pointer one key at a time. */
#include "text/grammar/schema/reference.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    POINTER_MAX_KEY_BYTES = 512,
};

/* Reads up to the next slash of a JSON pointer in a URI. */
static const char *key_read(const char *at, char key[POINTER_MAX_KEY_BYTES])
{
    size_t size = 0;
    for (; *at && *at != '/' && size + 1 < POINTER_MAX_KEY_BYTES; at++) {
        key[size++] = *at;
        if (at[0] == '~' && (at[1] == '0' || at[1] == '1')) {
            key[size - 1] = *++at == '0' ? '~' : '/';
        } else if (at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            key[size - 1] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    key[size] = '\0';
    return at;
}

const json_t *reference_follow(const json_t *root, const char *reference, struct error *error)
{
    const json_t *found = reference[0] == '#' ? root : NULL;
    const char *at = reference + (found != NULL);
    while (found && *at == '/') {
        char key[POINTER_MAX_KEY_BYTES];
        at = key_read(at + 1, key);
        found = json_is_array(found) && isdigit((uint8_t)key[0])
                    ? json_array_get(found, strtoul(key, NULL, 10))
                    : json_object_get(found, key);
    }
    if (found && *at == '\0')
        return found;
    error_format(error, TROUPE_INVALID, NULL,
                 "$ref \"%.80s\" names nothing in this schema. It must be like \"#/$defs/NAME\"",
                 reference);
    return NULL;
}
