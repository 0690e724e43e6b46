/* Computes each kind of RoPE. Positions multiply a frequency's error, so every operation here
 * rounds to float32 where transformers does: the model was trained with those roundings. */
#include "model/config/rope.h"

#include <math.h>
#include <string.h>

#include "model/config/setting.h"
#include "model/families/family.h"
#include "runtime/integer.h"

enum {
    YARN_MOST = 1 << 24,
};

struct rope {
    const json_t *config;
    const json_t *settings; /* rope_scaling or rope_parameters; may be NULL */
    struct model_config *model;
    uint32_t count;
    float *frequencies;
    double theta;
};

/* torch divides a number by a tensor as a product with the tensor's reciprocal. */
static float torch_divide(double number, float tensor)
{
    return (1.0F / tensor) * (float)number;
}

/* The number of positions in which a pair rotates by one radian, before any scaling. */
static float wave_period(const struct rope *rope, uint32_t index)
{
    double exponent = (float)index / (float)rope->count;
    return (float)pow((double)(float)rope->theta, exponent);
}

static bool original_context_read(const struct rope *rope, double *context, struct error *error)
{
    return setting_positive(rope->settings, "original_max_position_embeddings", context, error) &&
           setting_positive(rope->config, "original_max_position_embeddings", context, error);
}

static bool linear_scale(const struct rope *rope, struct error *error)
{
    double factor = 0;
    if (!setting_positive(rope->settings, "factor", &factor, error))
        return false;
    for (uint32_t i = 0; i < rope->count; i++)
        rope->frequencies[i] /= (float)factor;
    return true;
}

/* Lowers the frequencies whose wavelength is long for the original context, keeps those whose
 * wavelength is short, and blends those between. */
static bool llama3_scale(const struct rope *rope, struct error *error)
{
    double factor = 0;
    double low = 0;
    double high = 0;
    double context = rope->model->max_context;
    if (!setting_positive(rope->settings, "factor", &factor, error) ||
        !setting_positive(rope->settings, "low_freq_factor", &low, error) ||
        !setting_positive(rope->settings, "high_freq_factor", &high, error) ||
        !original_context_read(rope, &context, error))
        return false;
    if (high < low)
        return error_set(error, TROUPE_CORRUPT, "high_freq_factor is less than low_freq_factor");

    for (uint32_t i = 0; i < rope->count; i++) {
        float frequency = rope->frequencies[i];
        float wavelength = torch_divide(2 * M_PI, frequency);
        if (wavelength > (float)(context / low)) {
            rope->frequencies[i] = frequency / (float)factor;
        } else if (wavelength >= (float)(context / high)) {
            float blend = (torch_divide(context, wavelength) - (float)low) / (float)(high - low);
            rope->frequencies[i] = (1 - blend) * frequency / (float)factor + blend * frequency;
        }
    }
    return true;
}

static double yarn_gain(double factor, double strength)
{
    return factor <= 1 ? 1 : 0.1 * strength * log(factor) + 1;
}

/* transformers multiplies the cosines and sines by a factor, and so the scores by its square. */
static bool yarn_gain_read(const struct rope *rope, double factor, struct error *error)
{
    double own = 0;
    double all = 0;
    if (!setting_up_to(rope->settings, "mscale", YARN_MOST, &own, error) ||
        !setting_up_to(rope->settings, "mscale_all_dim", YARN_MOST, &all, error))
        return false;
    double gain =
        own > 0 && all > 0 ? yarn_gain(factor, own) / yarn_gain(factor, all) : yarn_gain(factor, 1);
    if (!setting_positive(rope->settings, "attention_factor", &gain, error))
        return false;
    rope->model->rope.score_gain = (float)(gain * gain);
    return isnormal(rope->model->rope.score_gain) ||
           error_set(error, TROUPE_CORRUPT, "attention_factor is out of range");
}

/* Finds the index, as a real number, of the frequency that makes the setting's number of rotations
 * in the original context. */
static bool yarn_index_read(const struct rope *rope, const char *name, double default_rotations,
                            double context, double *index, struct error *error)
{
    double rotations = 0;
    if (!setting_up_to(rope->settings, name, YARN_MOST, &rotations, error))
        return false;
    rotations = rotations > 0 ? rotations : default_rotations;
    *index = 2 * rope->count * log(context / (rotations * 2 * M_PI)) / (2 * log(rope->theta));
    return true;
}

/* Like llama3_scale, but the blend is linear in the frequency's index. */
static bool yarn_scale(const struct rope *rope, struct error *error)
{
    double context = rope->model->max_context;
    if (!original_context_read(rope, &context, error))
        return false;
    double factor = rope->model->max_context / context;
    double low;
    double high;
    bool truncates = !json_is_null(json_object_get(rope->settings, "truncate"));
    if (!setting_positive(rope->settings, "factor", &factor, error) ||
        !setting_flag(rope->settings, "truncate", &truncates, error) ||
        !yarn_index_read(rope, "beta_fast", 32, context, &low, error) ||
        !yarn_index_read(rope, "beta_slow", 1, context, &high, error))
        return false;
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, 2 * rope->count - 1);
    float width = (float)(high == low ? 0.001 : high - low);
    for (uint32_t i = 0; i < rope->count; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)low) / width, 0), 1);
        float slowed = 1 / ((float)factor * wave_period(rope, i));
        rope->frequencies[i] = slowed * (1 - kept) + rope->frequencies[i] * kept;
    }
    /* Qwen has its users add the scaling, and leave max_position_embeddings as it was. */
    rope->model->max_context =
        (uint32_t)fmin(fmax(rope->model->max_context, context * factor), MODEL_MAX_CONTEXT);
    return yarn_gain_read(rope, factor, error);
}

/* Dynamic RoPE scales only sequences that are longer than max_position_embeddings, and Troupe runs
 * none. */
static bool dynamic_scale(const struct rope *rope, struct error *error)
{
    (void)error;
    rope->model->has_dynamic_rope = true;
    return true;
}

static const struct rope_kind {
    const char *name;
    bool (*scale)(const struct rope *rope, struct error *error);
} kinds[] = {
    {"default", NULL},        {"linear", linear_scale}, {"dynamic", dynamic_scale},
    {"llama3", llama3_scale}, {"yarn", yarn_scale},
};

static bool rope_scale(const struct rope *rope, struct error *error)
{
    const char *name = "default";
    if (!setting_text(rope->settings, "type", &name, error) ||
        !setting_text(rope->settings, "rope_type", &name, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return !kinds[i].scale || kinds[i].scale(rope, error);
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the RoPE kind \"%.80s\" is not supported. Use a model whose kind is default, "
                     "linear, dynamic, llama3 or yarn",
                     name);
}

/* Settings inside the object win over those beside it. */
static bool rope_unscaled(struct rope *rope, struct error *error)
{
    double rotary_fraction = 1;
    if (!setting_positive(rope->config, "rope_theta", &rope->theta, error) ||
        !setting_positive(rope->settings, "rope_theta", &rope->theta, error) ||
        !setting_positive(rope->config, "partial_rotary_factor", &rotary_fraction, error) ||
        !setting_positive(rope->settings, "partial_rotary_factor", &rotary_fraction, error))
        return false;
    if (rotary_fraction != 1)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "partial_rotary_factor is not supported: RoPE must rotate the whole head");
    for (uint32_t i = 0; i < rope->count; i++)
        rope->frequencies[i] = 1 / wave_period(rope, i);
    return true;
}

static bool settings_check(const json_t *settings, const char *name, struct error *error)
{
    if (settings && !json_is_object(settings))
        return error_set(error, TROUPE_CORRUPT, "%s must be an object", name);
    if (json_object_get(settings, "full_attention"))
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%s for each type of layer is not supported: all layers must share one",
                         name);
    return true;
}

bool rope_read(struct model_config *model, const json_t *config, struct arena *arena,
               struct error *error)
{
    const json_t *scaling = setting_find(config, "rope_scaling");
    const json_t *parameters = setting_find(config, "rope_parameters");
    if (!settings_check(scaling, "rope_scaling", error) ||
        !settings_check(parameters, "rope_parameters", error))
        return false;

    bool is_scaling = json_object_size(scaling) > 0;
    uint32_t count = model->shape.head_size / 2;
    float *frequencies = arena_new(arena, count, sizeof *frequencies);
    if (!frequencies)
        return error_no_memory(error);
    model->rope.frequencies = frequencies;
    model->rope.score_gain = 1;
    struct rope rope = {config,      is_scaling ? scaling : parameters,          model, count,
                        frequencies, .theta = model->family->defaults.rope_theta};
    if (!rope_unscaled(&rope, error))
        return false;
    if (!rope_scale(&rope, error))
        return error_wrap(error, "%s", is_scaling ? "rope_scaling" : "rope_parameters");
    for (uint32_t i = 0; i < rope.count; i++)
        if (!isfinite(frequencies[i] * (float)model->max_context))
            return error_set(error, TROUPE_CORRUPT,
                             "rope_theta and its scaling give angles that are not finite");
    return true;
}
