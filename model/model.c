/* Opens a model folder, places its weights on a device, and runs the forward pass over them. */
#include "model/model.h"

#include <string.h>

#include "model/checkpoint/model_files.h"
#include "model/checkpoint/reader.h"
#include "model/config/config.h"
#include "model/fingerprint.h"
#include "model/shard.h"
#include "model/size.h"
#include "model/weights.h"
#include "runtime/allocator.h"

struct model {
    struct arena arena; /* holds the model too */
    struct model_config config;
    struct snapshot snapshot;
    struct checkpoint checkpoint; /* zeroed for random weights */
    struct weight_source *sources;
    struct placement *placements;
    uint64_t expected_digest;
    uint64_t digest;
};

/* The weights on one device, in the order of the sources. */
struct placement {
    struct placement *next;
    struct pages kept; /* the matrices that the device computes on where they lie */
    uint32_t layers;
    const uint32_t *windows;
    const struct weight *weights[];
};

static void forward_run(const void *state, struct device *device)
{
    const struct placement *placement = state;
    const struct device_ops *ops = device->ops;
    const struct weight *const *model = placement->weights;

    ops->embed(device, model[MODEL_EMBEDDING]);
    for (uint32_t i = 0; i < placement->layers; i++) {
        const struct weight *const *layer = &model[weights_of_layer(i)];
        struct qkv_weights qkv = {layer[LAYER_ATTENTION_NORM], layer[LAYER_QKV],
                                  layer[LAYER_QUERY_NORM], layer[LAYER_KEY_NORM]};
        ops->project_qkv(device, i, qkv);
        ops->attend(device, i, placement->windows[i]);
        ops->project_residual(device, layer[LAYER_OUTPUT]);
        ops->project_gated(device, layer[LAYER_MLP_NORM], layer[LAYER_GATE_UP]);
        ops->project_residual(device, layer[LAYER_DOWN]);
    }
    ops->sample(device, model[MODEL_FINAL_NORM], model[MODEL_HEAD]);
}

static size_t source_count(const struct model *model)
{
    return weights_of_layer(model->config.shape.layers);
}

static bool model_read(struct model *model, bool random_weights, struct error *error)
{
    struct snapshot *snapshot = &model->snapshot;
    struct checkpoint *checkpoint = random_weights ? NULL : &model->checkpoint;
    /* The config goes first: fetching weights would not help a model that is refused. */
    if (!config_read(&model->config, snapshot, random_weights, error))
        return false;
    if (checkpoint) {
        const char *name = model_files_weights_find(snapshot, error);
        if (!name || !checkpoint_open(checkpoint, snapshot, name, error))
            return false;
    }
    model->sources = arena_new(&model->arena, source_count(model), sizeof *model->sources);
    if (!model->sources)
        return error_no_memory(error);
    return weights_list(model->sources, &model->config, checkpoint, error);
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

struct model *model_open(const char *folder, bool random_weights, const troupe_allocator *allocator,
                         struct error *error)
{
    struct model *model =
        model_files_config_check(folder, error) ? model_new(folder, allocator, error) : NULL;
    if (!model)
        return NULL;
    model_files_watch_text_files(&model->snapshot);
    bool is_read = model_read(model, random_weights, error);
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
    for (struct placement *each = model->placements; each; each = each->next)
        pages_free(&each->kept);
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

const struct model_config *model_config(const struct model *model)
{
    return &model->config;
}

static bool is_layer_matrix(const struct model *model, size_t index)
{
    return index >= MODEL_WEIGHTS && model->sources[index].kind != WEIGHT_NORM;
}

struct model_size model_size(const struct model *model, const struct device_info *device)
{
    struct model_size size = {0};
    struct model_size rounded = {0};
    bool can_round = model_packing(model) == PACKING_NONE;
    for (size_t i = 0; i < source_count(model); i++) {
        struct weight_source source = model->sources[i];
        source_size_add(&size, &source, device);
        source.rounds_to_fp8 |= can_round && is_layer_matrix(model, i);
        source_size_add(&rounded, &source, device);
    }
    size.rounded_bytes = rounded.bytes;
    struct model_size looked_up = {0};
    if (!model->config.tied_head)
        source_size_add(&looked_up, &model->sources[MODEL_EMBEDDING], device);
    size.step_parameters = size.parameters - looked_up.parameters;
    size.step_bytes = size.bytes - looked_up.bytes;
    return size;
}

struct model_flops model_flops(const struct model *model)
{
    const struct device_shape *shape = &model->config.shape;
    uint64_t q = (uint64_t)shape->heads * shape->head_size;
    uint64_t kv = (uint64_t)shape->kv_heads * shape->head_size;
    /* Each projection joins the residual stream to one of: q, k, v, output; gate, up, down. */
    uint64_t widths = 2 * q + 2 * kv + 3 * (uint64_t)shape->mlp;
    return (struct model_flops){
        .token = 2 * widths * shape->hidden * shape->layers,
        .attention = 2 * (2 * q) * shape->layers, /* with its key, and with its value */
        .logits = 2 * (uint64_t)shape->hidden * shape->vocabulary,
    };
}

bool model_fingerprint(const struct model *model, struct fingerprint *print, struct error *error)
{
    return fingerprint_take(print, &model->config, model->sources, error);
}

enum packing model_packing(const struct model *model)
{
    for (size_t i = 0; i < source_count(model); i++) {
        const struct weight_source *source = &model->sources[i];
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
    for (size_t i = 0; packing == PACKING_NONE && i < source_count(model); i++)
        model->sources[i].rounds_to_fp8 = is_layer_matrix(model, i);
    return true;
}

bool model_shard(struct model *model, uint32_t rank, uint32_t ranks, struct error *error)
{
    struct device_shape *shape = &model->config.shape;
    if (!shard_check(shape, ranks, error))
        return false;
    shard_apply(shard_of(shape, rank, ranks), model->sources, shape);
    return true;
}

static bool progress_report(struct progress progress, uint64_t done_bytes, uint64_t total_bytes,
                            struct error *error)
{
    if (!progress.report || progress.report(progress.context, "loading", done_bytes, total_bytes))
        return true;
    return error_set(error, TROUPE_CANCELLED, "loading was cancelled");
}

static bool error_in_weight(size_t index, struct error *error)
{
    static const char *const names[MODEL_WEIGHTS] = {
        [MODEL_EMBEDDING] = "embedding",
        [MODEL_FINAL_NORM] = "final norm",
        [MODEL_HEAD] = "output head",
    };
    if (index < MODEL_WEIGHTS)
        return error_wrap(error, "loading the %s", names[index]);
    return error_wrap(error, "loading layer %zu", (index - MODEL_WEIGHTS) / LAYER_WEIGHTS);
}

void model_expect_digest(struct model *model, uint64_t digest)
{
    model->expected_digest = digest;
}

uint64_t model_digest(const struct model *model)
{
    return model->digest;
}

bool model_digest_shard(const struct model *model, uint32_t rank, uint32_t ranks,
                        struct progress progress, uint64_t *digest, struct error *error)
{
    size_t count = source_count(model);
    struct weight_source *sources = allocator_new(model->arena.allocator, count, sizeof *sources);
    if (!sources)
        return error_no_memory(error);
    memcpy(sources, model->sources, count * sizeof *sources);
    struct device_shape shape = model->config.shape;
    shard_apply(shard_of(&shape, rank, ranks), sources, &shape);

    struct reader reader;
    struct weight_source source;
    bool is_read =
        reader_open(&reader, (struct reader_config){sources, count, .checks_stamps = true}, error);
    for (size_t i = 0; is_read && i < count; i++)
        is_read =
            progress_report(progress, i, count, error) && reader_read(&reader, i, &source, error);
    *digest = reader.digest;
    reader_close(&reader);
    allocator_free(model->arena.allocator, sources);
    return is_read;
}

/* Names the file that changed, if one has. */
static bool digest_check(const struct model *model, struct error *error)
{
    if (!model->expected_digest || model->digest == model->expected_digest)
        return true;
    if (!snapshot_check_files(&model->snapshot, error))
        return error_wrap(error, "the weights are not those that the engine started with");
    return error_set(error, TROUPE_CORRUPT,
                     "the weights are not those that the engine started with: %.400s has others. "
                     "Give every rank the same model",
                     model->snapshot.folder);
}

/* With no reader, the device gets the sources as they were listed. */
static bool weights_place(struct model *model, struct reader *reader, struct device *device,
                          struct progress progress, struct error *error)
{
    const struct weight **weights = model->placements->weights;
    uint64_t total_bytes = model_size(model, &device->info).bytes;
    struct model_size done = {0};
    for (size_t i = 0; i < source_count(model); i++) {
        struct weight_source source = model->sources[i];
        if (source.part_count == 0)
            continue;
        if (!progress_report(progress, done.bytes, total_bytes, error) ||
            (reader && !reader_read(reader, i, &source, error)))
            return false;
        weights[i] = device->ops->weight_load(device, &source, error);
        if (!weights[i])
            return error_in_weight(i, error);
        source_size_add(&done, &model->sources[i], &device->info);
    }
    if (model->config.tied_head)
        weights[MODEL_HEAD] = weights[MODEL_EMBEDDING];
    return progress_report(progress, done.bytes, total_bytes, error);
}

bool model_load(struct model *model, struct device *device, struct progress progress,
                struct forward *forward, struct error *error)
{
    size_t count = source_count(model);
    struct placement *placement =
        arena_new(&model->arena, 1, sizeof *placement + count * sizeof *placement->weights);
    if (!placement)
        return error_no_memory(error);
    placement->next = model->placements;
    placement->layers = model->config.shape.layers;
    placement->windows = model->config.windows;
    model->placements = placement;
    *forward = (struct forward){forward_run, placement};
    if (device->info.reads_no_weights)
        return weights_place(model, NULL, device, progress, error);

    struct reader reader;
    struct reader_config config = {model->sources, count,
                                   device->info.maps_weights ? &placement->kept : NULL,
                                   .checks_stamps = !model->expected_digest};
    bool is_loaded = reader_open(&reader, config, error) &&
                     weights_place(model, &reader, device, progress, error);
    model->digest = reader.digest;
    reader_close(&reader);
    return is_loaded && digest_check(model, error);
}
