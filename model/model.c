/* Opens a model folder: reads its config, builds its program, and finds its weights. */
#include "model/state.h"

#include <string.h>

#include "model/builder/builder.h"
#include "model/checkpoint/model_files.h"
#include "model/config/config.h"
#include "model/config/overrides.h"
#include "model/families/renaming.h"
#include "model/shard.h"
#include "model/weights.h"

static bool program_build(struct model *model, struct error *error)
{
    struct snapshot *snapshot = &model->snapshot;
    const json_t *file = snapshot_json(snapshot, MODEL_FILE_CONFIG, error);
    return file && (builder_run(&model->program, &model->config, file, &model->arena, error) ||
                    snapshot_wrap_error(snapshot, MODEL_FILE_CONFIG, error));
}

static bool model_read(struct model *model, bool random_weights, struct error *error)
{
    struct snapshot *snapshot = &model->snapshot;
    struct checkpoint *checkpoint = random_weights ? NULL : &model->checkpoint;
    /* The config goes first: fetching weights would not help a model that is refused. */
    if (!config_read(&model->config, snapshot, random_weights, error) ||
        !program_build(model, error))
        return false;
    if (checkpoint) {
        const char *name = model_files_weights_find(snapshot, error);
        if (!name || !checkpoint_open(checkpoint, snapshot, name, error) ||
            !renamings_apply(&model->program, model->config.family, checkpoint, error))
            return false;
    }
    return weights_bind(&model->program, &model->config, checkpoint, error);
}

static struct model *model_new(const char *folder, const troupe_allocator *allocator,
                               struct error *error)
{
    struct arena arena = {.allocator = allocator};
    struct model *model = arena_new(&arena, 1, sizeof *model);
    if (!model) {
        error_no_memory(error);
        return NULL;
    }
    model->arena = arena;
    if (snapshot_init(&model->snapshot, folder, &model->arena, error))
        return model;
    model_close(model);
    return NULL;
}

static bool model_read_overridden(struct model *model, const char *overrides_json,
                                  bool random_weights, struct error *error)
{
    model->overrides = arena_copy(&model->arena, overrides_json, strlen(overrides_json));
    json_t *file = snapshot_json(&model->snapshot, MODEL_FILE_CONFIG, error);
    if (!file || !config_override(file, overrides_json, error))
        return false;
    return model_read(model, random_weights, error) ||
           (error->status != TROUPE_NO_MEMORY && error_wrap(error, "with --model-config"));
}

struct model *model_open(const char *folder, const char *overrides_json, bool random_weights,
                         const troupe_allocator *allocator, struct error *error)
{
    struct model *model =
        model_files_config_check(folder, error) ? model_new(folder, allocator, error) : NULL;
    if (!model)
        return NULL;
    model_files_watch_text_files(&model->snapshot);
    bool is_read = overrides_json
                       ? model_read_overridden(model, overrides_json, random_weights, error)
                       : model_read(model, random_weights, error);
    /* If the folder has changed, that is also the cause of any other failure. */
    if (model_check_folder(model, error) && is_read)
        return model;
    model_close(model);
    return NULL;
}

struct model *model_inherit(const char *folder, bool random_weights, const char *bytes, size_t size,
                            const troupe_allocator *allocator, struct error *error)
{
    struct model *model = model_new(folder, allocator, error);
    if (model && snapshot_import(&model->snapshot, bytes, size, error) &&
        model_read(model, random_weights, error) && model_check_folder(model, error))
        return model;
    model_close(model);
    return NULL;
}

void model_close(struct model *model)
{
    if (!model)
        return;
    for (struct kept_weights *each = model->kept; each; each = each->next)
        pages_free(&each->pages);
    checkpoint_close(&model->checkpoint);
    snapshot_close(&model->snapshot);
    arena_free(&model->arena);
}

bool model_check_folder(const struct model *model, struct error *error)
{
    return snapshot_check_folder(&model->snapshot, error);
}

bool model_export(struct model *model, struct snapshot_export *exported, struct error *error)
{
    return snapshot_export(&model->snapshot, exported, error);
}

void model_close_files(struct model *model)
{
    snapshot_close_files(&model->snapshot);
}

const char *model_overrides(const struct model *model)
{
    return model->overrides ? model->overrides : "";
}

const struct model_config *model_config(const struct model *model)
{
    return &model->config;
}

const struct program *model_program(const struct model *model)
{
    return &model->program;
}

enum packing model_packing(const struct model *model)
{
    for (weight_id i = 0; i < model->program.weight_count; i++) {
        const struct weight_source *source = program_source(&model->program, i);
        if (source->rounds_to_fp8)
            return PACKING_FP8;
        for (uint32_t part = 0; part < source->part_count; part++)
            if (source->parts[part].quantized.packing != PACKING_NONE)
                return source->parts[part].quantized.packing;
    }
    return PACKING_NONE;
}

bool model_round_to_fp8(struct model *model, struct error *error)
{
    enum packing packing = model_packing(model);
    if (packing_is_4_bit(packing))
        return error_invalid(error, "quantize",
                             "--quantize fp8 is for unquantized weights, but this model's are in 4 "
                             "bits already (%s). Leave it out",
                             packing_name(packing));
    struct program_weight *weights = model->program.weights;
    for (weight_id i = 0; packing == PACKING_NONE && i < model->program.weight_count; i++)
        weights[i].source.rounds_to_fp8 = weight_is_layer_matrix(&weights[i]);
    return true;
}

void model_set_context(struct model *model, uint32_t context)
{
    const struct rope_config *rope = &model->config.rope;
    if (context > model->config.default_context && rope->long_frequencies && rope->has_table)
        memcpy(model->program.frequencies + rope->first_frequency, rope->long_frequencies,
               rope->width / 2 * sizeof(float));
}

bool model_shard(struct model *model, uint32_t rank, uint32_t ranks, struct error *error)
{
    struct program shard;
    if (!shard_make(&shard, &model->program, rank, ranks, &model->arena, error))
        return false;
    model->program = shard;
    return true;
}
