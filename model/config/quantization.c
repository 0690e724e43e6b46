/* Reads the settings of each method, with the defaults of the library that writes them.
 * Always: a setting that would change what the stored bits mean is honoured or refused by name. */
#include "model/config/quantization.h"

#include <string.h>
#include <strings.h>

#include "model/config/setting.h"
#include "runtime/c_locale.h"
#include "runtime/integer.h"

#define error_refused(error, format, ...)                                                  \
    error_set(error, TROUPE_UNSUPPORTED, format " is not supported. " QUANTIZATION_ADVICE, \
              __VA_ARGS__)

enum {
    MAX_GROUP = 1 << 20,
    DEFAULT_GROUP = 128,
};

/* Libraries have renamed settings. Returns `name`, unless only `old_name` is present. */
static const char *name_in_use(const json_t *settings, const char *name, const char *old_name)
{
    return !setting_find(settings, name) && setting_find(settings, old_name) ? old_name : name;
}

/* Ignores case, in the C locale: in Turkish, "I" is not a capital "i". */
static bool is_word(const char *text, const char *word)
{
    locale_t before = c_locale_enter();
    bool is_same = strcasecmp(text, word) == 0;
    c_locale_leave(before);
    return is_same;
}

/* The setting, if it is there, must be one of `choices`, which ends in NULL. */
static bool choice_check(const json_t *settings, const char *name, const char *const *choices,
                         struct error *error)
{
    const char *text = choices[0];
    if (!setting_text(settings, name, &text, error))
        return false;
    for (; *choices; choices++)
        if (is_word(text, *choices))
            return true;
    return error_refused(error, "%s \"%.80s\"", name, text);
}

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool width_check(const json_t *settings, const char *name, uint32_t bits,
                        struct error *error)
{
    uint32_t stored = bits;
    if (!setting_count(settings, name, 1, 64, &stored, error))
        return false;
    return stored == bits || error_refused(error, "a width of %u bits (%s)", stored, name);
}

/* For a setting that is harmless only when it is absent, false or empty. */
static bool absence_check(const json_t *settings, const char *name, const char *meaning,
                          struct error *error)
{
    const json_t *setting = setting_find(settings, name);
    bool is_empty = json_is_object(setting) && json_object_size(setting) == 0;
    return !setting || json_is_false(setting) || is_empty ||
           error_refused(error, "%s asks for %s, which", name, meaning);
}

static bool group_size_read(struct quantization *quantization, const json_t *settings,
                            const char *name, struct error *error)
{
    quantization->group_rows = 1;
    if (json_number_value(setting_find(settings, name)) == -1)
        return true;
    quantization->group_columns = DEFAULT_GROUP;
    return setting_count(settings, name, 1, MAX_GROUP, &quantization->group_columns, error);
}

/* Checks GPTQModel's overrides for single modules. A module that is left unquantized needs no
 * check, as its tensors show that. */
static bool overrides_check(const struct quantization *quantization, const json_t *settings,
                            struct error *error)
{
    json_t *overrides = json_object_get(settings, "dynamic");
    for (void *at = json_object_iter(overrides); at; at = json_object_iter_next(overrides, at)) {
        const json_t *override = json_object_iter_value(at);
        struct quantization own = {0};
        if (!width_check(override, "bits", 4, error) ||
            !group_size_read(&own, override, "group_size", error))
            return error_wrap(error, "dynamic");
        if (setting_find(override, "group_size") &&
            own.group_columns != quantization->group_columns)
            return error_refused(error, "a %s that differs by module (dynamic)", "group_size");
    }
    return true;
}

/* What AWQ and GPTQ share, since GPTQModel writes both. A symmetric checkpoint stores its zeros
 * like any other, so neither `sym` nor `zero_point` says anything new. */
static bool four_bit_read(struct quantization *quantization, const json_t *settings,
                          struct error *error)
{
    return width_check(settings, name_in_use(settings, "bits", "w_bit"), 4, error) &&
           choice_check(settings, "pack_dtype", CHOICES("int32"), error) &&
           absence_check(settings, "rotation", "rotated activations", error) &&
           absence_check(settings, "adapter", "a low-rank correction", error) &&
           group_size_read(quantization, settings,
                           name_in_use(settings, "group_size", "q_group_size"), error) &&
           overrides_check(quantization, settings, error);
}

static bool awq_read(struct quantization *quantization, const json_t *settings, struct error *error)
{
    const char *backend = json_string_value(setting_find(settings, "backend"));
    if (backend && is_word(backend, "llm-awq"))
        return error_refused(error, "the layout of backend \"%s\"", backend);
    return four_bit_read(quantization, settings, error) &&
           choice_check(settings, "version", CHOICES("gemm"), error) &&
           choice_check(settings, "format", CHOICES("gemm"), error);
}

static bool gptq_read(struct quantization *quantization, const json_t *settings,
                      struct error *error)
{
    const char *name = name_in_use(settings, "checkpoint_format", "format");
    const char *format = "gptq";
    if (!four_bit_read(quantization, settings, error) ||
        !choice_check(settings, name, CHOICES("gptq", "gptq_v2"), error) ||
        !setting_text(settings, name, &format, error) ||
        !setting_flag(settings, "desc_act", &quantization->is_reordered, error) ||
        !absence_check(settings, "is_marlin_format", "Marlin's layout", error))
        return false;
    quantization->zero_offset = is_word(format, "gptq");
    return true;
}

static bool block_read(struct quantization *quantization, const json_t *settings, const char *name,
                       struct error *error)
{
    const json_t *block = setting_find(settings, name);
    if (!block)
        return true;
    uint32_t sides[2];
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        double side = json_number_value(json_array_get(block, i));
        if (json_array_size(block) != 2 || side < 1 || side > MAX_GROUP || side != floor(side))
            return error_set(error, TROUPE_CORRUPT, "%s must be two whole numbers from 1 to %d",
                             name, MAX_GROUP);
        sides[i] = (uint32_t)side;
    }
    if (quantization->group_rows &&
        (quantization->group_rows != sides[0] || quantization->group_columns != sides[1]))
        return error_refused(error, "a %s that differs by module", name);
    quantization->group_rows = sides[0];
    quantization->group_columns = sides[1];
    return true;
}

/* GPTQModel's FP8 has this method's name and tensors, but its scales divide. */
static bool fp8_read(struct quantization *quantization, const json_t *settings, struct error *error)
{
    if (!json_object_get(settings, "weight_block_size"))
        quantization->group_rows = quantization->group_columns = DEFAULT_GROUP;
    return choice_check(settings, "fmt", CHOICES("e4m3", "e4m3fn"), error) &&
           choice_check(settings, "activation_scheme", CHOICES("dynamic", "static"), error) &&
           absence_check(settings, "weight_scale_semantics", "division by the scales", error) &&
           block_read(quantization, settings, "weight_block_size", error);
}

/* If a config group does not quantize its inputs to FP8, they are not rounded. One such group
 * decides for all groups, which only makes the others more exact. */
static bool inputs_read(struct quantization *quantization, const json_t *group, struct error *error)
{
    const json_t *inputs = setting_find(group, "input_activations");
    const char *type = "int";
    uint32_t bits = 8;
    if (inputs && !json_is_object(inputs))
        return error_set(error, TROUPE_CORRUPT, "input_activations must be an object or null");
    if (!setting_text(inputs, "type", &type, error) ||
        !setting_count(inputs, "num_bits", 1, 64, &bits, error))
        return error_wrap(error, "input_activations");
    quantization->keeps_inputs |= !is_word(type, "float") || bits != 8;
    return true;
}

static bool fp8_group_read(struct quantization *quantization, const json_t *group,
                           struct error *error)
{
    const json_t *weights = setting_find(group, "weights");
    bool is_symmetric = true;
    if (!setting_flag(weights, "symmetric", &is_symmetric, error))
        return false;
    if (!is_symmetric)
        return error_refused(error, "FP8 with %s false", "symmetric");
    return width_check(weights, "num_bits", 8, error) &&
           choice_check(weights, "strategy", CHOICES("tensor", "channel", "block"), error) &&
           block_read(quantization, weights, "block_structure", error) &&
           inputs_read(quantization, group, error);
}

/* An order of "weight" or "static" only steers the quantizer, and leaves no trace. */
static bool actorder_read(struct quantization *quantization, const json_t *weights,
                          struct error *error)
{
    const json_t *order = setting_find(weights, "actorder");
    const char *name = json_string_value(order);
    quantization->is_reordered =
        json_is_true(order) || (name && (is_word(name, "group") || is_word(name, "dynamic")));
    return json_is_boolean(order) ||
           choice_check(weights, "actorder", CHOICES("weight", "static", "group", "dynamic"),
                        error);
}

static bool int4_weights_read(struct quantization *quantization, const json_t *weights,
                              struct error *error)
{
    const char *strategy = "group";
    bool is_symmetric = true;
    uint32_t bits = 8;
    if (!setting_count(weights, "num_bits", 1, 64, &bits, error) ||
        !setting_flag(weights, "symmetric", &is_symmetric, error) ||
        !setting_text(weights, "strategy", &strategy, error))
        return false;
    if (bits != 4)
        return error_refused(error, "compressed-tensors in int%u (num_bits)", bits);
    *quantization = (struct quantization){PACKING_INT4, 1, .has_zero_points = !is_symmetric};
    return choice_check(weights, "strategy", CHOICES("group", "channel"), error) &&
           actorder_read(quantization, weights, error) &&
           (is_word(strategy, "channel") ||
            group_size_read(quantization, weights, "group_size", error));
}

/* Inputs are never rounded for 4-bit weights, which only makes a scheme that asks for it more
 * exact. */
static bool int4_group_read(struct quantization *quantization, const json_t *group,
                            struct error *error)
{
    struct quantization own;
    if (!int4_weights_read(&own, setting_find(group, "weights"), error))
        return false;
    if (!quantization->group_rows) /* this is the first group */
        *quantization = own;
    if (own.group_columns != quantization->group_columns)
        return error_refused(error, "a %s that differs by module", "group_size");
    if (own.has_zero_points != quantization->has_zero_points)
        return error_refused(error, "a setting of %s that differs by module", "symmetric");
    quantization->is_reordered &= own.is_reordered;
    return true;
}

static bool config_group_read(struct quantization *quantization, const json_t *group,
                              struct error *error)
{
    const json_t *weights = setting_find(group, "weights");
    const char *type = "int";
    bool is_int4 = quantization->packing == PACKING_INT4;
    if (!json_is_object(weights))
        return error_set(error, TROUPE_CORRUPT, "each of config_groups must have weights");
    if (!setting_text(weights, "type", &type, error))
        return false;
    if (!is_word(type, is_int4 ? "int" : "float"))
        return error_refused(error, "compressed-tensors with %s weights of type \"%.80s\"",
                             is_int4 ? "packed" : "unpacked", type);
    return is_int4 ? int4_group_read(quantization, group, error)
                   : fp8_group_read(quantization, group, error);
}

static bool compressed_tensors_read(struct quantization *quantization, const json_t *settings,
                                    struct error *error)
{
    json_t *groups = json_object_get(settings, "config_groups");
    if (!choice_check(settings, "format",
                      CHOICES("float-quantized", "naive-quantized", "pack-quantized"), error) ||
        !choice_check(setting_find(settings, "sparsity_config"), "format", CHOICES("dense"),
                      error) ||
        !absence_check(settings, "transform_config", "rotated activations", error))
        return false;
    if (json_object_size(groups) == 0)
        return error_refused(error, "compressed-tensors with no %s", "config_groups");
    const char *format = json_string_value(setting_find(settings, "format"));
    if (format && is_word(format, "pack-quantized"))
        quantization->packing = PACKING_INT4;
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        if (!config_group_read(quantization, json_object_iter_value(at), error))
            return false;
    return true;
}

/* The format has no settings. The tensors show which modules are left unquantized. */
static bool mxfp4_read(struct quantization *quantization, const json_t *settings,
                       struct error *error)
{
    (void)settings;
    (void)error;
    quantization->group_rows = 1;
    quantization->group_columns = MXFP4_GROUP;
    return true;
}

static const struct method {
    const char *name;
    enum packing packing;
    bool (*read)(struct quantization *quantization, const json_t *settings, struct error *error);
} methods[] = {
    {"awq", PACKING_AWQ, awq_read},
    {"gptq", PACKING_GPTQ, gptq_read},
    {"fp8", PACKING_FP8, fp8_read},
    {"fbgemm_fp8", PACKING_FP8, fp8_read},
    {"compressed-tensors", PACKING_FP8, compressed_tensors_read},
    {"mxfp4", PACKING_MXFP4, mxfp4_read},
};

/* Files that are older than quant_method show their method in other ways. */
static const char *method_implied(const json_t *settings, const char *side_file)
{
    if (side_file)
        return strcmp(side_file, GPTQ_FILE) == 0 ? "gptq" : "awq";
    bool is_loaded = json_is_true(setting_find(settings, "load_in_4bit")) ||
                     json_is_true(setting_find(settings, "load_in_8bit"));
    return is_loaded ? "bitsandbytes" : NULL;
}

bool quantization_read(struct quantization *quantization, const json_t *settings,
                       const char *side_file, struct error *error)
{
    const char *name = method_implied(settings, side_file);
    if (!setting_text(settings, "quant_method", &name, error))
        return false;
    if (!name)
        return error_set(error, TROUPE_CORRUPT, "quant_method is missing");
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (is_word(name, methods[i].name)) {
            *quantization = (struct quantization){.packing = methods[i].packing};
            return methods[i].read(quantization, settings, error);
        }
    }
    return error_refused(error, "quant_method \"%.80s\"", name);
}
