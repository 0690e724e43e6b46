/* Finds a family by its names. */
#include "model/families/family.h"

#include <stdio.h>
#include <string.h>

#include "model/config/setting.h"
#include "runtime/integer.h"

static const struct family *const families[] = {
#define X(name) &name##_family,
    FAMILIES(X)
#undef X
};

static void unknown_family_report(const char *architecture, const char *model_type,
                                  struct error *error)
{
    char known[512];
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(families) && size < sizeof known; i++)
        size += snprintf(known + size, sizeof known - size, "%s%s", i ? ", " : "",
                         families[i]->architecture);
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
        if ((!architecture || strcmp(architecture, families[i]->architecture) == 0) &&
            (!model_type || strcmp(model_type, families[i]->model_type) == 0))
            return families[i];
    unknown_family_report(architecture, model_type, error);
    return NULL;
}
