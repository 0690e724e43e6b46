/* Finds a family by its names. */
#include "model/families/family.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "model/config/setting.h"
#include "runtime/integer.h"

static const struct family *const families[] = {
#define X(name) &name##_family,
    FAMILIES(X)
#undef X
};

/* Releases that join a text model to encoders of images or sound, which are never loaded. */
static const struct multimodal {
    const char *architecture;
    const char *model_type;
    const struct family *text_families[2]; /* the first is the default */
} multimodals[] = {
    {"Gemma3ForConditionalGeneration", "gemma3", {&gemma3_family}},
    {"Gemma4ForConditionalGeneration", "gemma4", {&gemma4_family}},
    {"Mistral3ForConditionalGeneration", "mistral3", {&mistral_family, &ministral3_family}},
};

static const char *architecture_of(const json_t *config)
{
    return json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
}

static const char *model_type_of(const json_t *config)
{
    return json_string_value(json_object_get(config, "model_type"));
}

/* Both must agree: a classifier has its family's model_type, and other weights. The first
 * Llama releases are named LLaMAForCausalLM. */
static bool is_named(const json_t *config, const char *architecture, const char *model_type)
{
    return (!architecture_of(config) || strcasecmp(architecture_of(config), architecture) == 0) &&
           (!model_type_of(config) || strcmp(model_type_of(config), model_type) == 0);
}

static const struct multimodal *multimodal_find(const json_t *config)
{
    for (size_t i = 0; i < COUNT_OF(multimodals); i++)
        if (is_named(config, multimodals[i].architecture, multimodals[i].model_type))
            return &multimodals[i];
    return NULL;
}

/* NULL if the type is not supported. */
static const char *architecture_of_type(const char *model_type)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strcmp(model_type, families[i]->model_type) == 0)
            return families[i]->architecture;
    for (size_t i = 0; i < COUNT_OF(multimodals); i++)
        if (strcmp(model_type, multimodals[i].model_type) == 0)
            return multimodals[i].architecture;
    return NULL;
}

static void unknown_family_report(const json_t *config, struct error *error)
{
    const char *usual = model_type_of(config) ? architecture_of_type(model_type_of(config)) : NULL;
    if (usual) {
        error_set(error, TROUPE_UNSUPPORTED,
                  "the architecture %.80s is not supported with the model_type %s. Use a model "
                  "whose architecture is %s",
                  architecture_of(config), model_type_of(config), usual);
        return;
    }
    char known[512];
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(families) && size < sizeof known; i++)
        size += snprintf(known + size, sizeof known - size, "%s%s", i ? ", " : "",
                         families[i]->model_type);
    for (size_t i = 0; i < COUNT_OF(multimodals) && size < sizeof known; i++)
        size += snprintf(known + size, sizeof known - size, ", %s", multimodals[i].model_type);
    error_set(error, TROUPE_UNSUPPORTED,
              "the architecture %.80s (model_type %.80s) is not supported. Use a model that "
              "generates text, of one of these types: %s",
              architecture_of(config) ? architecture_of(config) : "that is not named",
              model_type_of(config) ? model_type_of(config) : "not given", known);
}

static const struct family *text_family_find(const struct multimodal *release, const json_t *text,
                                             struct error *error)
{
    const char *model_type = release->text_families[0]->model_type;
    if (!json_is_object(text)) {
        error_set(error, TROUPE_CORRUPT, "text_config must be an object in %s",
                  release->architecture);
        return NULL;
    }
    if (!setting_text(text, "model_type", &model_type, error))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(release->text_families) && release->text_families[i]; i++)
        if (strcmp(model_type, release->text_families[i]->model_type) == 0)
            return release->text_families[i];
    error_set(error, TROUPE_UNSUPPORTED,
              "text_config has the model_type %.80s, which is not supported in %s. Use another "
              "model",
              model_type, release->architecture);
    return NULL;
}

const struct family *family_find(const json_t *config, const char **architecture,
                                 struct error *error)
{
    const char *model_type = NULL;
    if (!setting_text(config, "model_type", &model_type, error))
        return NULL;
    if (!architecture_of(config) && !model_type) {
        error_set(error, TROUPE_CORRUPT,
                  "there is neither architectures nor model_type, so this is not the config of a "
                  "Hugging Face model");
        return NULL;
    }
    const struct multimodal *release = multimodal_find(config);
    if (release) {
        *architecture = release->architecture;
        return text_family_find(release, family_text_config(config), error);
    }
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        *architecture = families[i]->architecture;
        if (is_named(config, families[i]->architecture, families[i]->model_type))
            return families[i];
    }
    unknown_family_report(config, error);
    return NULL;
}

const json_t *family_text_config(const json_t *config)
{
    return multimodal_find(config) ? setting_find(config, "text_config") : config;
}
