/* Follows a schema's $ref, which is a JSON pointer in a URI fragment. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* Returns the part of `root` that `reference` names, or NULL on failure. */
const json_t *reference_follow(const json_t *root, const char *reference, struct error *error);
