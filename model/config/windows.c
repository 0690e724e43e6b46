/* Many configs carry a window that is switched off, reaches no layer, or spans the context. */
#include "model/config/windows.h"

#include <string.h>

#include "model/config/setting.h"

static bool size_read(uint32_t *window, const struct model_config *config,
                      const struct family *family, const json_t *file, struct error *error)
{
    bool is_on;
    if (!feature_read(family->sliding_window, file, &is_on, error))
        return false;
    bool takes_default = family->default_window && !json_object_get(file, "sliding_window");
    *window = is_on && takes_default ? family->default_window : WINDOW_WHOLE;
    /* transformers' Llama ignores the setting in a prompt, and obeys it in its cache. */
    bool is_foreign = !is_on && !family->sliding_window.setting;
    if ((is_on || is_foreign) &&
        !setting_count(file, "sliding_window", 1, WINDOW_WHOLE, window, error))
        return false;
    if (is_foreign && *window < config->max_context)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "a sliding_window (%u tokens) is not supported in %s, where transformers "
                         "applies it only in part. Remove it, or use MistralForCausalLM",
                         *window, family->architecture);
    return true;
}

static bool type_read(bool *slides, const json_t *types, uint32_t layer, struct error *error)
{
    const char *type = json_string_value(json_array_get(types, layer));
    *slides = type && strcmp(type, "sliding_attention") == 0;
    return *slides || (type && strcmp(type, "full_attention") == 0) ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "layer_types gives layer %u %.80s, which is not supported. Use a model with "
                     "full_attention or sliding_attention in every layer",
                     layer, type ? type : "a type that is not a string");
}

static bool types_apply(uint32_t *windows, uint32_t layers, uint32_t window, const json_t *types,
                        struct error *error)
{
    if (json_array_size(types) != layers)
        return error_set(error, TROUPE_CORRUPT,
                         "layer_types must be a list of %u, one for each layer", layers);
    for (uint32_t layer = 0; layer < layers; layer++) {
        bool slides;
        if (!type_read(&slides, types, layer, error))
            return false;
        if (slides && window == WINDOW_WHOLE)
            return error_set(error, TROUPE_CORRUPT,
                             "layer_types gives layer %u sliding_attention, but no sliding_window "
                             "is in use",
                             layer);
        windows[layer] = slides ? window : WINDOW_WHOLE;
    }
    return true;
}

bool windows_read(struct model_config *config, const struct family *family, const json_t *file,
                  struct arena *arena, struct error *error)
{
    uint32_t layers = config->shape.layers;
    uint32_t *windows = arena_new(arena, layers, sizeof *windows);
    if (!windows)
        return error_no_memory(error);
    config->windows = windows;
    uint32_t window;
    uint32_t unwindowed = family->default_unwindowed_layers;
    const json_t *types = setting_find(file, "layer_types");
    if (!size_read(&window, config, family, file, error) ||
        (family->mixes_layers &&
         !setting_count(file, "max_window_layers", 0, UINT32_MAX, &unwindowed, error)))
        return false;
    for (uint32_t layer = 0; layer < layers; layer++)
        windows[layer] = layer < unwindowed ? WINDOW_WHOLE : window;
    if (types && !types_apply(windows, layers, window, types, error))
        return false;
    for (uint32_t layer = 0; layer < layers; layer++) {
        if (windows[layer] >= config->max_context)
            windows[layer] = WINDOW_WHOLE;
    }
    return true;
}
