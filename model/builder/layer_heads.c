/* Reads per_layer_config, which maps a layer's number to the settings that it overrides. */
#include "model/builder/layer_heads.h"

#include <stdio.h>
#include <string.h>

#include "model/config/setting.h"

enum {
    KEY_DIGITS = 4, /* enough for MODEL_MAX_LAYERS */
};

/* transformers pads the keys with zeros, so that they sort. */
static const json_t *overrides_find(const json_t *layers, uint32_t layer)
{
    const json_t *overrides = NULL;
    for (int digits = 1; digits <= KEY_DIGITS && !overrides; digits++) {
        char key[16];
        snprintf(key, sizeof key, "%0*u", digits, layer);
        overrides = setting_find(layers, key);
    }
    return overrides;
}

static bool overrides_apply(const json_t *overrides, struct heads *heads, struct error *error)
{
    if (overrides && !json_is_object(overrides))
        return error_set(error, TROUPE_CORRUPT, "each entry must be an object");
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)overrides, name, value)
    {
        if (strcmp(name, "head_dim") != 0 && strcmp(name, "num_key_value_heads") != 0)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "a layer's own %.80s is not supported. Use a model whose layers "
                             "differ only in head_dim and num_key_value_heads",
                             name);
    }
    return setting_count(overrides, "head_dim", 2, MODEL_MAX_HEAD_SIZE, &heads->size, error) &&
           setting_count(overrides, "num_key_value_heads", 1, MODEL_MAX_HEADS, &heads->kv, error);
}

static struct heads heads_of_layer(struct builder *builder, const json_t *layers, uint32_t layer)
{
    const struct model_shape *shape = &builder->config->shape;
    struct heads heads = {shape->heads, shape->kv_heads, shape->head_size};
    struct error error;
    if (!overrides_apply(overrides_find(layers, layer), &heads, &error)) {
        error_wrap(&error, "per_layer_config");
        builder_fail(builder, &error);
    }
    return heads;
}

struct heads layer_heads_read(struct builder *builder, bool (*slides)(struct builder *, uint32_t),
                              bool is_sliding, struct heads usual)
{
    const char *type = is_sliding ? "sliding_attention" : "full_attention";
    const json_t *layers = json_object_get(builder->file, "per_layer_config");
    if (layers && !json_is_object(layers) && !json_is_null(layers))
        BUILDER_FAIL(builder, TROUPE_CORRUPT, "per_layer_config must be an object");
    struct heads heads = usual;
    bool is_first = true;
    for (uint32_t layer = 0; layers && layer < builder->config->shape.layers; layer++) {
        if (slides(builder, layer) != is_sliding)
            continue;
        struct heads own = heads_of_layer(builder, layers, layer);
        if (!is_first && (own.kv != heads.kv || own.size != heads.size))
            BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                         "per_layer_config gives layer %u other heads than the earlier layers with "
                         "%s, which is not supported. Use a model in which they agree",
                         layer, type);
        heads = own;
        is_first = false;
    }
    if (heads.query % heads.kv != 0 || heads.size % 2 != 0)
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "the layers with %s have %u KV heads of size %u, but their number must divide "
                     "num_attention_heads (%u) and their size must be even",
                     type, heads.kv, heads.size, heads.query);
    return heads;
}
