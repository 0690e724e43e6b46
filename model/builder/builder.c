/* Runs a family, and reads settings for it. */
#include "model/builder/builder.h"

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

uint32_t builder_count(struct builder *builder, const char *name, uint32_t least, uint32_t usual)
{
    struct error error;
    if (!setting_count(builder->file, name, least, UINT32_MAX, &usual, &error))
        builder_fail(builder, &error);
    return usual;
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
    struct error error;
    error_set(&error, TROUPE_CORRUPT, "%s must be a list with a 0 or a 1 for each of the %u layers",
              name, builder->config->shape.layers);
    builder_fail(builder, &error);
    return usual;
}

bool builder_run(struct program *program, struct model_config *config, const json_t *file,
                 struct arena *arena, struct error *error)
{
    *program = (struct program){.arena = arena};
    config->windows = arena_new(arena, config->shape.layers, sizeof *config->windows);
    if (!config->windows)
        return error_no_memory(error);
    struct builder builder = {program, config, file, error, .layer = NO_LAYER, NO_VALUE, NO_VALUE};
    config->family->build(&builder);
    if (builder.has_failed)
        return false;
    return arena->failed ? error_no_memory(error) : program_assign_caches(program, error);
}
