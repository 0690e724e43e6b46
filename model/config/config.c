/* Turns config.json into a shape, with the defaults that transformers has.
 * Always: a setting that would change the mathematics is either honoured or refused by name. */
#include "model/config/config.h"

#include <string.h>

#include "model/checkpoint/model_files.h"
#include "model/config/generation.h"
#include "model/config/quantization.h"
#include "model/config/rope.h"
#include "model/config/setting.h"
#include "model/families/family.h"
#include "runtime/integer.h"

#define GENERATION_CONFIG "generation_config.json"

static bool heads_read(struct model_shape *shape, const struct model_shape *usual,
                       const json_t *file, struct error *error)
{
    if (!setting_count(file, "num_attention_heads", 1, MODEL_MAX_HEADS, &shape->heads, error))
        return false;
    bool takes_default = usual->kv_heads && !json_object_get(file, "num_key_value_heads");
    shape->kv_heads = takes_default ? usual->kv_heads : shape->heads;
    shape->head_size = usual->head_size ? usual->head_size : shape->hidden / shape->heads;
    if (!setting_count(file, "num_key_value_heads", 1, MODEL_MAX_HEADS, &shape->kv_heads, error) ||
        !setting_count(file, "head_dim", 2, MODEL_MAX_HEAD_SIZE, &shape->head_size, error))
        return false;
    if (shape->heads % shape->kv_heads != 0)
        return error_set(error, TROUPE_CORRUPT,
                         "num_attention_heads (%u) must be a multiple of num_key_value_heads (%u)",
                         shape->heads, shape->kv_heads);
    if (shape->head_size % 2 != 0 && !setting_find(file, "head_dim"))
        return error_set(error, TROUPE_CORRUPT,
                         "head_dim is missing, and hidden_size over num_attention_heads (%u) is "
                         "not even. Add head_dim",
                         shape->head_size);
    if (shape->head_size % 2 != 0)
        return error_set(error, TROUPE_CORRUPT,
                         "head_dim is %u, but must be even: RoPE rotates pairs", shape->head_size);
    return true;
}

static bool shape_read(struct model_shape *shape, const struct model_shape *usual,
                       const json_t *file, struct error *error)
{
    *shape = *usual;
    return setting_count(file, "num_hidden_layers", 1, MODEL_MAX_LAYERS, &shape->layers, error) &&
           setting_count(file, "hidden_size", 1, MODEL_MAX_HIDDEN, &shape->hidden, error) &&
           setting_count(file, "intermediate_size", 1, MODEL_MAX_MLP, &shape->mlp, error) &&
           setting_count(file, "vocab_size", 1, MODEL_MAX_VOCABULARY, &shape->vocabulary, error) &&
           heads_read(shape, usual, file, error);
}

static bool config_dtype_read(struct model_config *config, const json_t *file, struct error *error)
{
    enum dtype *dtype = &config->dtype;
    const char *name = dtype_name(config->family->defaults.dtype);
    const json_t *const sources[] = {setting_find(file, "text_config"), file};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (!setting_text(sources[i], "torch_dtype", &name, error) ||
            !setting_text(sources[i], "dtype", &name, error))
            return false;
    }
    for (*dtype = DTYPE_FLOAT32; *dtype <= DTYPE_BFLOAT16; (*dtype)++)
        if (strcmp(name, dtype_name(*dtype)) == 0)
            return true;
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the dtype \"%.80s\" is not supported. Use bfloat16, float16 or float32",
                     name);
}

static bool quantization_config_read(struct model_config *config, const json_t *file,
                                     struct error *error)
{
    const json_t *settings = setting_find(file, "quantization_config");
    if (!settings)
        settings = setting_find(setting_find(file, "text_config"), "quantization_config");
    return !settings || quantization_read(&config->quantization, settings, NULL, error) ||
           error_wrap(error, "quantization_config");
}

static bool activation_check(const struct family *family, const json_t *file, struct error *error)
{
    bool is_gelu = family->activation == ACTIVATION_GELU_TANH;
    const char *setting = is_gelu ? "hidden_activation" : "hidden_act";
    const char *usual = is_gelu ? "gelu_pytorch_tanh" : "silu";
    const char *name = usual;
    if (!setting_text(file, setting, &name, error))
        return false;
    if (strcmp(name, usual) == 0 || strcmp(name, is_gelu ? "gelu_new" : "swish") == 0)
        return true;
    return error_set(error, TROUPE_UNSUPPORTED,
                     "%s \"%.80s\" is not supported. Use a model whose activation is %s", setting,
                     name, usual);
}

static bool variants_refuse(const struct family *family, const json_t *file, struct error *error)
{
    static const char *const variants[][2] = {
        {"rope_interleaved", "RoPE on neighbouring pairs"},
        {"use_mrope", "RoPE over several axes"},
        {"attention_chunk_size", "chunked attention"},
        {"configuration_files", "another config in some versions of transformers"},
    };
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (setting_is_on(file, variants[i][0]))
            return setting_refuse(variants[i][0], variants[i][1], error);
    }
    const json_t *causal = setting_find(file, "is_causal");
    if (causal && !json_is_true(causal))
        return setting_refuse("is_causal", "attention to later tokens", error);
    return family->reads_per_layer_config || !setting_is_on(file, "per_layer_config") ||
           setting_refuse("per_layer_config", "layers that differ", error);
}

static bool common_settings_read(struct model_config *config, const struct family *family,
                                 const json_t *file, struct error *error)
{
    config->max_context = family->defaults.context;
    double epsilon = family->defaults.norm_epsilon ? family->defaults.norm_epsilon : 1e-6;
    bool is_read = setting_up_to(file, "rms_norm_eps", 1, &epsilon, error) &&
                   setting_count(file, "max_position_embeddings", 2, MODEL_MAX_CONTEXT,
                                 &config->max_context, error) &&
                   setting_flag(file, "tie_word_embeddings", &config->tied_head, error);
    config->norm_epsilon = (float)epsilon;
    return is_read;
}

static bool end_tokens_read(struct model_config *config, const struct family *family,
                            const json_t *file, struct error *error)
{
    int32_t fallback = family->defaults.end_token;
    if (!json_object_get(file, "eos_token_id") && fallback >= 0 &&
        (uint32_t)fallback < config->shape.vocabulary)
        config->end_tokens[config->end_token_count++] = fallback;
    return generation_end_tokens_read(config, file, error);
}

static bool text_model_read(struct model_config *config, const json_t *file, struct arena *arena,
                            struct error *error)
{
    const struct family *family = config->family;
    if (!activation_check(family, file, error) || !variants_refuse(family, file, error) ||
        !shape_read(&config->shape, &family->defaults.shape, file, error) ||
        !common_settings_read(config, family, file, error) ||
        !end_tokens_read(config, family, file, error))
        return false;
    struct rope_source source = {file, config->shape.head_size, .rules = family->rope};
    return family->has_rope_by_layer_type || rope_read(&config->rope, config, source, arena, error);
}

static bool config_parse(struct model_config *config, const json_t *file, struct arena *arena,
                         struct error *error)
{
    config->family = family_find(file, &config->architecture, error);
    if (!config->family || !quantization_config_read(config, file, error))
        return false;
    const json_t *text = family_text_config(file);
    config->tied_head = text != file || config->family->defaults.tied_head;
    if (text == file)
        return text_model_read(config, file, arena, error);
    /* A multimodal release has these two settings at both levels. */
    return (text_model_read(config, text, arena, error) || error_wrap(error, "text_config")) &&
           setting_flag(file, "tie_word_embeddings", &config->tied_head, error) &&
           generation_end_tokens_read(config, file, error);
}

static bool generation_file_read(struct model_config *config, struct snapshot *snapshot,
                                 struct error *error)
{
    const json_t *file = snapshot_json(snapshot, GENERATION_CONFIG, error);
    if (!file)
        return false;
    return (generation_end_tokens_read(config, file, error) &&
            generation_sampling_read(config, file, error)) ||
           snapshot_wrap_error(snapshot, GENERATION_CONFIG, error);
}

/* An old GPTQ or AWQ checkpoint has its settings beside config.json. */
static bool side_file_read(struct model_config *config, struct snapshot *snapshot,
                           struct error *error)
{
    static const char *const names[] = {GPTQ_FILE, AWQ_FILE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!snapshot_has(snapshot, names[i]))
            continue;
        const json_t *file = snapshot_json(snapshot, names[i], error);
        return file && (quantization_read(&config->quantization, file, names[i], error) ||
                        snapshot_wrap_error(snapshot, names[i], error));
    }
    return true;
}

bool config_read(struct model_config *config, struct snapshot *snapshot, bool random_weights,
                 struct error *error)
{
    *config = (struct model_config){0};
    const json_t *file = snapshot_json(snapshot, MODEL_FILE_CONFIG, error);
    if (!file)
        return false;
    /* Models older than generation_config.json keep its settings in config.json. */
    bool has_generation_file = snapshot_has(snapshot, GENERATION_CONFIG);
    bool is_read = config_parse(config, file, snapshot->arena, error) &&
                   (!random_weights || config_dtype_read(config, file, error)) &&
                   (has_generation_file || generation_sampling_read(config, file, error));
    if (!is_read)
        return snapshot_wrap_error(snapshot, MODEL_FILE_CONFIG, error);
    if (config->quantization.packing == PACKING_NONE && !side_file_read(config, snapshot, error))
        return false;
    return !has_generation_file || generation_file_read(config, snapshot, error);
}
