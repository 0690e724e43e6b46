/* The option config_overrides_json, which replaces settings of config.json. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

enum {
    OVERRIDES_MAX_BYTES = 16 << 10,
};

/* Each member of the object in `text` replaces that setting whole, except that text_config is
 * overridden member by member. */
bool config_override(json_t *config, const char *text, struct error *error);
