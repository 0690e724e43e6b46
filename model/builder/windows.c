/* Reads the settings for sliding windows. Many configs have a window that is switched off, applies
 * to no layer, or spans the whole context. */
#include "model/builder/windows.h"

#include <string.h>

#include "model/config/setting.h"

uint32_t window_read(struct builder *builder, uint32_t usual)
{
    bool is_absent = !json_object_get(builder->file, "sliding_window");
    return builder_count(builder, "sliding_window", 1, is_absent ? usual : WINDOW_WHOLE);
}

/* In a family with no windows, transformers ignores the setting in a prompt, but obeys it in its KV
 * cache. */
uint32_t window_refuse(struct builder *builder)
{
    uint32_t window = window_read(builder, WINDOW_WHOLE);
    if (window < builder->config->max_context)
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "a sliding_window (%u tokens) is not supported in %s, where transformers "
                     "applies it only in part. Remove it, or use MistralForCausalLM",
                     window, builder->config->architecture);
    return window;
}

/* In such a family, transformers ignores layer_types in a prompt, but obeys it in its KV cache. */
uint32_t window_in_every_layer(struct builder *builder, uint32_t window)
{
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        if (window < builder->config->max_context && !layer_slides(builder, layer, true))
            BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                         "layer_types is not supported in %s, where every layer has the "
                         "sliding_window. Remove one of the two",
                         builder->config->architecture);
    }
    return window;
}

bool layer_slides(struct builder *builder, uint32_t layer, bool usual)
{
    const json_t *types = setting_find(builder->file, "layer_types");
    if (!types)
        return usual;
    uint32_t layers = builder->config->shape.layers;
    if (json_array_size(types) != layers)
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "layer_types must be a list of %u, one for each layer", layers);
    const char *type = json_string_value(json_array_get(types, layer));
    bool slides = type && strcmp(type, "sliding_attention") == 0;
    if (!slides && !(type && strcmp(type, "full_attention") == 0))
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "layer_types gives layer %u %.80s, which is not supported. Use a model with "
                     "full_attention or sliding_attention in every layer",
                     layer, type ? type : "a type that is not a string");
    return slides;
}

uint32_t window_of_layer(struct builder *builder, uint32_t window, bool slides)
{
    if (window == WINDOW_WHOLE && layer_slides(builder, builder->layer, false))
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "layer_types gives layer %u sliding_attention, but no sliding_window is in "
                     "use",
                     builder->layer);
    slides = layer_slides(builder, builder->layer, slides);
    return slides && window < builder->config->max_context ? window : WINDOW_WHOLE;
}
