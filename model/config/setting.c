/* Checks the type and range of settings. */
#include "model/config/setting.h"

#include <float.h>
#include <math.h>
#include <string.h>

const json_t *setting_find(const json_t *object, const char *name)
{
    const json_t *setting = json_object_get(object, name);
    return json_is_null(setting) ? NULL : setting;
}

bool setting_is_on(const json_t *object, const char *name)
{
    const json_t *setting = setting_find(object, name);
    if (json_is_number(setting))
        return json_number_value(setting) != 0;
    return json_is_object(setting) ? json_object_size(setting) > 0
                                   : setting && !json_is_false(setting);
}

bool setting_refuse(const char *name, const char *meaning, struct error *error)
{
    return error_set(error, TROUPE_UNSUPPORTED,
                     "%s asks for %s, which is not supported. Use a model without it", name,
                     meaning);
}

bool setting_flag(const json_t *object, const char *name, bool *value, struct error *error)
{
    const json_t *setting = setting_find(object, name);
    if (!setting)
        return true;
    if (!json_is_boolean(setting))
        return error_set(error, TROUPE_CORRUPT, "%s must be true or false", name);
    *value = json_is_true(setting);
    return true;
}

bool setting_text(const json_t *object, const char *name, const char **value, struct error *error)
{
    const json_t *setting = setting_find(object, name);
    if (!setting)
        return true;
    const char *text = json_string_value(setting);
    if (!text || strlen(text) != json_string_length(setting))
        return error_set(error, TROUPE_CORRUPT, "%s must be a string", name);
    *value = text;
    return true;
}

/* NaN, which is in no range, for a setting of another type. */
static double number_or(const json_t *object, const char *name, double fallback)
{
    const json_t *setting = setting_find(object, name);
    if (!setting)
        return fallback;
    return json_is_number(setting) ? json_number_value(setting) : NAN;
}

static const char *demand(const json_t *object, const char *name)
{
    return setting_find(object, name) ? "must be" : "is missing: it must be";
}

bool setting_count(const json_t *object, const char *name, uint32_t least, uint32_t most,
                   uint32_t *value, struct error *error)
{
    double number = number_or(object, name, *value);
    if (!(number >= least && number <= most && number == floor(number)))
        return error_set(error, TROUPE_CORRUPT, "%s %s a whole number from %u to %u", name,
                         demand(object, name), least, most);
    *value = (uint32_t)number;
    return true;
}

bool setting_positive(const json_t *object, const char *name, double *value, struct error *error)
{
    double number = number_or(object, name, *value);
    if (!(number >= FLT_MIN && number <= FLT_MAX))
        return error_set(error, TROUPE_CORRUPT, "%s %s a number above 0 that float32 can hold",
                         name, demand(object, name));
    *value = number;
    return true;
}

bool setting_up_to(const json_t *object, const char *name, uint32_t most, double *value,
                   struct error *error)
{
    double number = number_or(object, name, *value);
    if (!(number >= 0 && number <= most))
        return error_set(error, TROUPE_CORRUPT, "%s %s a number from 0 to %u", name,
                         demand(object, name), most);
    *value = number;
    return true;
}
