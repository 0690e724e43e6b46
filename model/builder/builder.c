/* Runs a family, and reads settings for it. */
#include "model/builder/builder.h"

#include <math.h>

#include "model/config/setting.h"
#include "model/families/family.h"

void builder_fail(struct builder *builder, const struct error *cause)
{
    if (!builder->has_failed)
        *builder->error = *cause;
    builder->has_failed = true;
}

bool builder_flag(struct builder *builder, const char *name, bool usual)
{
    struct error error;
    if (!setting_flag(builder->file, name, &usual, &error))
        builder_fail(builder, &error);
    return usual;
}

uint32_t builder_count_up_to(struct builder *builder, const char *name, uint32_t least,
                             uint32_t most, uint32_t usual)
{
    struct error error;
    if (!setting_count(builder->file, name, least, most, &usual, &error))
        builder_fail(builder, &error);
    return usual;
}

uint32_t builder_count(struct builder *builder, const char *name, uint32_t least, uint32_t usual)
{
    return builder_count_up_to(builder, name, least, UINT32_MAX, usual);
}

float builder_positive(struct builder *builder, const char *name, float usual)
{
    struct error error;
    double value = usual;
    if (!setting_positive(builder->file, name, &value, &error))
        builder_fail(builder, &error);
    return (float)value;
}

bool builder_layer_flag(struct builder *builder, const char *name, uint32_t layer, bool usual)
{
    const json_t *list = setting_find(builder->file, name);
    if (!list)
        return usual;
    const json_t *flag = json_array_get(list, layer);
    double value = json_is_number(flag) ? json_number_value(flag) : -1;
    if (json_is_boolean(flag) || value == 0 || value == 1)
        return json_is_true(flag) || value == 1;
    BUILDER_FAIL(builder, TROUPE_CORRUPT,
                 "%s must be a list with a 0 or a 1 for each of the %u layers", name,
                 builder->config->shape.layers);
    return usual;
}

bool builder_lists_layer(struct builder *builder, const char *name, uint32_t layer)
{
    const json_t *list = setting_find(builder->file, name);
    bool is_valid = !list || (json_is_array(list) && json_array_size(list) <= MODEL_MAX_LAYERS);
    bool is_listed = false;
    for (size_t i = 0; is_valid && i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        double number = json_number_value(entry);
        is_valid = json_is_number(entry) && number == floor(number);
        is_listed |= number == layer;
    }
    if (!is_valid)
        BUILDER_FAIL(builder, TROUPE_CORRUPT, "%s must be a list of layer numbers", name);
    return is_listed;
}

float builder_soft_cap(struct builder *builder, const char *name, float usual)
{
    if (setting_find(builder->file, name))
        return builder_positive(builder, name, 1);
    return json_object_get(builder->file, name) ? 0 : usual;
}

struct rope_config builder_rope(struct builder *builder, const char *layer_type, uint32_t head_size,
                                struct rope_rules rules)
{
    struct rope_config rope;
    struct rope_source source = {builder->file, head_size, layer_type, rules};
    struct error error;
    if (rope_read(&rope, builder->config, source, builder->program->arena, &error))
        return rope;
    builder_fail(builder, &error);
    return (struct rope_config){0};
}

void builder_refuse(struct builder *builder, const char *name, const char *meaning)
{
    struct error error;
    if (setting_is_on(builder->file, name) && !setting_refuse(name, meaning, &error))
        builder_fail(builder, &error);
}

bool builder_run(struct program *program, struct model_config *config, const json_t *file,
                 struct arena *arena, struct error *error)
{
    *program = (struct program){.arena = arena};
    struct builder builder = {program,
                              config,
                              family_text_config(file),
                              error,
                              .layer = NO_LAYER,
                              .identity_table = NO_VALUE};
    config->family->build(&builder);
    if (builder.has_failed)
        return builder.file != file && error_wrap(error, "text_config");
    if (!config->default_context)
        config->default_context = config->max_context;
    return arena->failed ? error_no_memory(error) : program_assign_caches(program, error);
}
