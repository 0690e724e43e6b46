/* Reads a file that holds one JSON object. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* Every number is read as a real, because real files hold integers beyond 64 bits. Strings may
 * hold NUL. Returns NULL on failure, with the line and column if the syntax is at fault. */
json_t *json_file_load(const char *folder, const char *name, struct error *error);
/* As json_file_load, but an absent file is a success, and leaves `*json` unchanged. */
bool json_file_load_optional(json_t **json, const char *folder, const char *name,
                             struct error *error);
