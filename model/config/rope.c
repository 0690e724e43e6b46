/* Finds a RoPE's settings in config.json, and reads those that all kinds share. */
#include "model/config/rope.h"

#include <math.h>
#include <string.h>

#include "model/config/rope_scaling.h"
#include "model/config/setting.h"

static bool kind_read(const struct rope *rope, const char **kind, struct error *error)
{
    *kind = "default";
    if (!setting_text(rope->settings, "type", kind, error) ||
        !setting_text(rope->settings, "rope_type", kind, error))
        return false;
    if (rope->source.rules.has_old_longrope_names &&
        (strcmp(*kind, "su") == 0 || strcmp(*kind, "yarn") == 0))
        *kind = "longrope";
    return true;
}

/* Settings inside the object win over those beside it. */
static bool theta_and_fraction_read(struct rope *rope, struct error *error)
{
    const struct rope_rules *rules = &rope->source.rules;
    const json_t *config = rope->source.config;
    const char *theta_name = rules->theta_name ? rules->theta_name : "rope_theta";
    rope->theta = rules->theta;
    rope->rotary_fraction = rules->rotary_fraction ? rules->rotary_fraction : 1;
    return setting_positive(config, theta_name, &rope->theta, error) &&
           setting_positive(rope->settings, "rope_theta", &rope->theta, error) &&
           setting_up_to(config, "partial_rotary_factor", 1, &rope->rotary_fraction, error) &&
           setting_up_to(rope->settings, "partial_rotary_factor", 1, &rope->rotary_fraction, error);
}

static bool width_choose(struct rope *rope, const char *kind, struct error *error)
{
    uint32_t width = rope->source.head_size;
    if (rope->rotary_fraction != 1 && strcmp(kind, "proportional") != 0) {
        if (!rope->source.rules.rotary_fraction)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "partial_rotary_factor is not supported in %s, whose RoPE must rotate "
                             "the whole head",
                             rope->model->architecture);
        width = (uint32_t)(width * rope->rotary_fraction);
    }
    if (width == 0 || width % 2 != 0)
        return error_set(error, TROUPE_CORRUPT,
                         "partial_rotary_factor leaves %u elements of a head, but RoPE rotates "
                         "pairs",
                         width);
    rope->count = width / 2;
    rope->frequencies = arena_new(rope->arena, rope->count, sizeof *rope->frequencies);
    *rope->result =
        (struct rope_config){width, rope->frequencies, .score_gain = 1, .table_gain = 1};
    return rope->frequencies || error_no_memory(error);
}

static bool query_gain_read(const struct rope *rope, struct error *error)
{
    double gain = 0;
    double period = rope->model->max_context;
    if (!setting_up_to(rope->settings, "llama_4_scaling_beta", 1000, &gain, error) ||
        !rope_original_context(rope, &period, error))
        return false;
    if (period != floor(period) || period > MODEL_MAX_CONTEXT)
        return error_set(error, TROUPE_CORRUPT,
                         "original_max_position_embeddings must be a whole number up to %d",
                         MODEL_MAX_CONTEXT);
    rope->result->query_gain = (float)gain;
    rope->result->gain_period = gain > 0 ? (uint32_t)period : 0;
    return true;
}

static bool angles_check(const struct rope *rope, const float *frequencies, struct error *error)
{
    for (uint32_t i = 0; frequencies && i < rope->count; i++)
        if (!isfinite(frequencies[i] * (float)rope->model->max_context))
            return error_set(error, TROUPE_CORRUPT,
                             "rope_theta and its scaling give angles that are not finite");
    return true;
}

/* `name` is that of the object that holds the settings. */
static bool settings_read(struct rope *rope, const char *name, struct error *error)
{
    const char *kind;
    if (!kind_read(rope, &kind, error))
        return error_wrap(error, "%s", name);
    if (!theta_and_fraction_read(rope, error) || !width_choose(rope, kind, error))
        return false;
    if ((rope->source.rules.has_query_gain && !query_gain_read(rope, error)) ||
        !rope_scale(rope, kind, error))
        return error_wrap(error, "%s", name);
    return angles_check(rope, rope->frequencies, error) &&
           angles_check(rope, rope->result->long_frequencies, error);
}

static bool object_check(const struct rope_source *source, const char *name, bool is_by_type,
                         struct error *error)
{
    const json_t *settings = setting_find(source->config, name);
    if (settings && !json_is_object(settings))
        return error_set(error, TROUPE_CORRUPT, "%s must be an object", name);
    if (is_by_type)
        return !settings || json_is_object(json_object_get(settings, source->layer_type)) ||
               error_set(error, TROUPE_CORRUPT, "%s must have an object for %s", name,
                         source->layer_type);
    return !json_object_get(settings, "full_attention") ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "%s for each type of layer is not supported: all layers must share one", name);
}

/* Returns a new object, or NULL if memory ran out. rope_scaling replaces rope_parameters, except
 * that where each type of layer has its own, it amends those of the layers with full attention. */
static json_t *settings_gather(const struct rope_source *source, json_t *scaling)
{
    json_t *parameters = json_object_get(source->config, "rope_parameters");
    if (source->layer_type)
        parameters = json_object_get(parameters, source->layer_type);
    else if (scaling)
        return json_copy(scaling);
    const char *usual = source->rules.parameters ? source->rules.parameters : "{}";
    json_t *settings =
        json_is_object(parameters) ? json_copy(parameters) : json_loads(usual, 0, NULL);
    if (!scaling || json_object_update(settings, scaling) == 0)
        return settings;
    json_decref(settings);
    return NULL;
}

bool rope_read(struct rope_config *result, struct model_config *model, struct rope_source source,
               struct arena *arena, struct error *error)
{
    if (!object_check(&source, "rope_scaling", false, error) ||
        !object_check(&source, "rope_parameters", source.layer_type, error))
        return false;
    json_t *scaling = json_object_get(source.config, "rope_scaling");
    bool is_scaled = json_object_size(scaling) > 0 &&
                     (!source.layer_type || strcmp(source.layer_type, "full_attention") == 0);
    json_t *settings = settings_gather(&source, is_scaled ? scaling : NULL);
    if (!settings)
        return error_no_memory(error);
    struct rope rope = {source, settings, model, result, .arena = arena};
    bool is_read = settings_read(&rope, is_scaled ? "rope_scaling" : "rope_parameters", error);
    json_decref(settings);
    return is_read;
}
