/* Puts each override where the config's reader will find it, so that none is without effect. */
#include "model/config/overrides.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/json_text.h"

#define FIELD "config_overrides_json"

/* RoPE's base and width may stand beside its scaling, or among it. Moving them out keeps them when
 * the scaling is replaced, and lets an override beside it count. */
static bool rope_settings_move_out(json_t *config)
{
    static const char *const names[] = {"rope_theta", "partial_rotary_factor"};
    json_t *scaling = json_object_get(config, "rope_scaling");
    json_t *settings =
        json_object_size(scaling) > 0 ? scaling : json_object_get(config, "rope_parameters");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *value = json_object_get(settings, names[i]);
        if (json_is_number(value) && (json_object_set(config, names[i], value) != 0 ||
                                      json_object_del(settings, names[i]) != 0))
            return false;
    }
    return true;
}

static bool level_override(json_t *config, json_t *overrides, bool keeps_names)
{
    if (!rope_settings_move_out(config))
        return false;
    /* rope_scaling would otherwise be read in place of the new rope_parameters. */
    if (json_object_get(overrides, "rope_parameters"))
        json_object_del(config, "rope_scaling");
    const char *key;
    json_t *value;
    json_object_foreach(overrides, key, value)
    {
        bool is_name = strcmp(key, "architectures") == 0 || strcmp(key, "model_type") == 0;
        if (strcmp(key, "text_config") != 0 && !(is_name && keeps_names) &&
            json_object_set_new(config, key, json_deep_copy(value)) != 0)
            return false;
    }
    return true;
}

/* A multimodal release's text model reads only text_config, so that gets the overrides too. */
static bool overrides_apply(json_t *config, json_t *overrides, struct error *error)
{
    json_t *text = json_object_get(config, "text_config");
    json_t *text_overrides = json_object_get(overrides, "text_config");
    if (text_overrides && !(json_is_object(text_overrides) && json_is_object(text)))
        return error_invalid(error, FIELD,
                             "text_config in --model-config must be an object, and is only for a "
                             "model whose config.json has one. Give the settings without it");
    return (level_override(config, overrides, false) &&
            (!json_is_object(text) || level_override(text, overrides, true)) &&
            (!text_overrides || level_override(text, text_overrides, false))) ||
           error_no_memory(error);
}

bool config_override(json_t *config, const char *text, struct error *error)
{
    size_t size = strlen(text);
    if (size > OVERRIDES_MAX_BYTES)
        return error_invalid(
            error, FIELD, "--model-config has %zu bytes; the limit is %d. Edit config.json instead",
            size, OVERRIDES_MAX_BYTES);
    json_error_t syntax;
    json_t *overrides =
        json_text_parse(text, size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &syntax);
    if (!overrides && json_error_code(&syntax) == json_error_out_of_memory)
        return error_no_memory(error);
    if (!overrides)
        return error_invalid(error, FIELD, "--model-config is not valid JSON at column %d: %s",
                             syntax.column, syntax.text);
    bool is_applied = json_is_object(overrides)
                          ? overrides_apply(config, overrides, error)
                          : error_invalid(error, FIELD, "--model-config must be a JSON object");
    json_decref(overrides);
    return is_applied;
}
