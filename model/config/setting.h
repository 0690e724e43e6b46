/* Typed, range-checked reads of one setting in a model's JSON files, where numbers are reals. A
 * setting that is absent or null leaves `value` as it was: the caller's default. If the default is
 * out of range, the setting is required. Errors name the setting; the caller adds the file. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* NULL if it is absent or null. */
const json_t *setting_find(const json_t *object, const char *name);

/* Whether it is anything but absent, null, false, 0 or an empty object. */
bool setting_is_on(const json_t *object, const char *name);
/* Fails, because the setting asks for `meaning`. */
bool setting_refuse(const char *name, const char *meaning, struct error *error);

bool setting_flag(const json_t *object, const char *name, bool *value, struct error *error);
bool setting_text(const json_t *object, const char *name, const char **value, struct error *error);
/* A whole number from `least` to `most`. */
bool setting_count(const json_t *object, const char *name, uint32_t least, uint32_t most,
                   uint32_t *value, struct error *error);
/* A number that is above 0 and finite as a float32. */
bool setting_positive(const json_t *object, const char *name, double *value, struct error *error);
/* A number from 0 to `most`. */
bool setting_up_to(const json_t *object, const char *name, uint32_t most, double *value,
                   struct error *error);
