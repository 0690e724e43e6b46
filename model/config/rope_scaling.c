/* Computes each kind of RoPE. Positions multiply a frequency's error, so every operation here
 * rounds to float32 where transformers does: the model was trained with those roundings. */
#include "model/config/rope_scaling.h"

#include <math.h>
#include <string.h>

#include "model/config/setting.h"
#include "runtime/integer.h"

enum {
    YARN_MOST = 1 << 24,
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

bool rope_original_context(const struct rope *rope, double *context, struct error *error)
{
    static const char name[] = "original_max_position_embeddings";
    if (!setting_positive(rope->settings, name, context, error))
        return false;
    if (rope->source.rules.original_context)
        *context = rope->source.rules.original_context;
    return setting_positive(rope->source.config, name, context, error);
}

/* transformers multiplies the cosines and sines by the gain. If the whole head is rotated, that
 * multiplies the scores by its square. */
static bool gain_read(const struct rope *rope, double gain, struct error *error)
{
    if (!setting_positive(rope->settings, "attention_factor", &gain, error))
        return false;
    if (!isnormal((float)(gain * gain)))
        return error_set(error, TROUPE_CORRUPT, "attention_factor is out of range");
    if (rope->result->width == rope->source.head_size)
        rope->result->score_gain = (float)(gain * gain);
    else
        rope->result->table_gain = (float)gain;
    return true;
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
        !rope_original_context(rope, &context, error))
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

static bool yarn_gain_read(const struct rope *rope, double factor, struct error *error)
{
    double own = 0;
    double all = 0;
    if (!setting_up_to(rope->settings, "mscale", YARN_MOST, &own, error) ||
        !setting_up_to(rope->settings, "mscale_all_dim", YARN_MOST, &all, error))
        return false;
    double gain =
        own > 0 && all > 0 ? yarn_gain(factor, own) / yarn_gain(factor, all) : yarn_gain(factor, 1);
    return gain_read(rope, gain, error);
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
    if (!rope_original_context(rope, &context, error))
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

/* Only the first pairs rotate, at the frequencies that they would have in a whole head. */
static bool proportional_scale(const struct rope *rope, struct error *error)
{
    double factor = 1;
    if (!setting_positive(rope->settings, "factor", &factor, error))
        return false;
    uint32_t rotated = (uint32_t)(rope->rotary_fraction * rope->count);
    for (uint32_t i = 0; i < rope->count; i++)
        rope->frequencies[i] = i < rotated ? rope->frequencies[i] / (float)factor : 0;
    return true;
}

static bool longrope_frequencies(const struct rope *rope, const char *name, float *frequencies,
                                 struct error *error)
{
    const json_t *factors = setting_find(rope->settings, name);
    for (uint32_t i = 0; i < rope->count; i++) {
        float factor = (float)json_number_value(json_array_get(factors, i));
        if (json_array_size(factors) != rope->count || !isnormal(factor) || factor < 0)
            return error_set(error, TROUPE_CORRUPT,
                             "%s must be a list of %u numbers above 0, one for each rotated pair",
                             name, rope->count);
        frequencies[i] = 1 / (factor * wave_period(rope, i));
    }
    return true;
}

/* Each frequency has a short factor for sequences within the original context, and a long factor
 * for others. A token's bits cannot depend on the length that its sequence will reach, so
 * model_set_context chooses once, for all sequences. */
static bool longrope_scale(const struct rope *rope, struct error *error)
{
    struct model_config *model = rope->model;
    if (rope->source.layer_type)
        return setting_refuse("rope_type", "longrope in one type of layer", error);
    double context = model->max_context;
    if (!rope_original_context(rope, &context, error))
        return false;
    if (context < 2)
        return error_set(error, TROUPE_CORRUPT,
                         "original_max_position_embeddings must be at least 2");
    float *long_frequencies = arena_new(rope->arena, rope->count, sizeof *long_frequencies);
    if (!long_frequencies)
        return error_no_memory(error);
    rope->result->long_frequencies = long_frequencies;
    model->default_context = (uint32_t)fmin(context, model->max_context);
    double factor = model->max_context / context;
    return longrope_frequencies(rope, "short_factor", rope->frequencies, error) &&
           longrope_frequencies(rope, "long_factor", long_frequencies, error) &&
           setting_positive(rope->settings, "factor", &factor, error) &&
           gain_read(rope, factor <= 1 ? 1 : sqrt(1 + log(factor) / log(context)), error);
}

static const struct rope_kind {
    const char *name;
    bool (*scale)(const struct rope *rope, struct error *error);
} kinds[] = {
    {"default", NULL},
    {"linear", linear_scale},
    {"dynamic", dynamic_scale},
    {"llama3", llama3_scale},
    {"yarn", yarn_scale},
    {"longrope", longrope_scale},
    {"proportional", proportional_scale},
};

bool rope_scale(const struct rope *rope, const char *name, struct error *error)
{
    for (uint32_t i = 0; i < rope->count; i++)
        rope->frequencies[i] = 1 / wave_period(rope, i);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return !kinds[i].scale || kinds[i].scale(rope, error);
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the RoPE kind \"%.80s\" is not supported. Use a model whose kind is default, "
                     "linear, dynamic, llama3, yarn, longrope or proportional",
                     name);
}
