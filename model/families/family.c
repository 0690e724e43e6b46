/* The table of families. */
#include "model/families/family.h"

#include <stdio.h>
#include <string.h>

#include "model/config/setting.h"
#include "runtime/integer.h"

static const struct family families[] = {
    {
        .architecture = "LlamaForCausalLM",
        .model_type = "llama",
        .qkv_bias = {.setting = "attention_bias"},
        .output_bias = {.setting = "attention_bias"},
        .mlp_bias = {.setting = "mlp_bias"},
        .default_context = 2048,
        .default_end_token = 2,
    },
    {
        .architecture = "MistralForCausalLM",
        .model_type = "mistral",
        .sliding_window = {.always = true},
        .default_context = 131072,
        .default_kv_heads = 8,
        .default_window = 4096,
        .default_end_token = 2,
    },
    {
        .architecture = "Qwen2ForCausalLM",
        .model_type = "qwen2",
        .qkv_bias = {.always = true},
        .sliding_window = {.setting = "use_sliding_window"},
        .mixes_layers = true,
        .default_context = 32768,
        .default_kv_heads = 32,
        .default_window = 4096,
        .default_unwindowed_layers = 28,
        .default_end_token = -1,
    },
    {
        .architecture = "Qwen3ForCausalLM",
        .model_type = "qwen3",
        .qkv_bias = {.setting = "attention_bias"},
        .output_bias = {.setting = "attention_bias"},
        .head_norms = true,
        .sliding_window = {.setting = "use_sliding_window"},
        .mixes_layers = true,
        .default_context = 32768,
        .default_kv_heads = 32,
        .default_head_size = 128,
        .default_window = 4096,
        .default_unwindowed_layers = 28,
        .default_end_token = -1,
    },
};

static void unknown_family_report(const char *architecture, const char *model_type,
                                  struct error *error)
{
    char known[256];
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(families) && size < sizeof known; i++)
        size += snprintf(known + size, sizeof known - size, "%s%s", i ? ", " : "",
                         families[i].architecture);
    error_set(error, TROUPE_UNSUPPORTED,
              "the architecture %.80s (model_type %.80s) is not supported. Use a model that is one "
              "of: %s",
              architecture ? architecture : "that is not named",
              model_type ? model_type : "not given", known);
}

const struct family *family_find(const json_t *config, struct error *error)
{
    const char *architecture =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    const char *model_type = NULL;
    if (!setting_text(config, "model_type", &model_type, error))
        return NULL;
    if (!architecture && !model_type) {
        error_set(error, TROUPE_CORRUPT,
                  "there is neither architectures nor model_type, so this is not the config of a "
                  "Hugging Face model");
        return NULL;
    }
    /* Both must agree: a classifier has its family's model_type, and other weights. */
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if ((!architecture || strcmp(architecture, families[i].architecture) == 0) &&
            (!model_type || strcmp(model_type, families[i].model_type) == 0))
            return &families[i];
    unknown_family_report(architecture, model_type, error);
    return NULL;
}

bool feature_read(struct feature feature, const json_t *config, bool *is_on, struct error *error)
{
    *is_on = feature.always;
    return !feature.setting || setting_flag(config, feature.setting, is_on, error);
}
