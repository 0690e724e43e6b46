/* Reads a model's weights onto a device, and keeps the digest of what it read. */
#include "model/state.h"

#include "model/checkpoint/reader.h"
#include "model/shard.h"
#include "model/size.h"

static bool progress_report(struct progress progress, uint64_t done_bytes, uint64_t total_bytes,
                            struct error *error)
{
    if (!progress.report || progress.report(progress.context, "loading", done_bytes, total_bytes))
        return true;
    return error_set(error, TROUPE_CANCELLED, "loading was cancelled");
}

void model_expect_digest(struct model *model, uint64_t digest)
{
    model->expected_digest = digest;
}

uint64_t model_digest(const struct model *model)
{
    return model->digest;
}

static bool program_digest(const struct program *program, struct progress progress,
                           uint64_t *digest, struct error *error)
{
    struct reader reader;
    struct weight_source source;
    struct reader_config config = {program->weights, program->weight_count, .checks_stamps = true};
    bool is_read = reader_open(&reader, config, error);
    for (weight_id i = 0; is_read && i < program->weight_count; i++)
        is_read = progress_report(progress, i, program->weight_count, error) &&
                  reader_read(&reader, i, &source, error);
    *digest = reader.digest;
    reader_close(&reader);
    return is_read;
}

bool model_digest_shard(const struct model *model, uint32_t rank, uint32_t ranks,
                        struct progress progress, uint64_t *digest, struct error *error)
{
    struct arena arena = {.allocator = model->arena.allocator};
    struct program shard;
    bool is_read = shard_make(&shard, &model->program, rank, ranks, &arena, error) &&
                   program_digest(&shard, progress, digest, error);
    arena_free(&arena);
    return is_read;
}

/* If the digest is not the expected one, the error names the file that changed, if one has. */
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

/* With no reader, the device gets sources that point at no bytes. */
static bool weights_load(const struct model *model, struct reader *reader, struct device *device,
                         struct progress progress, struct error *error)
{
    const struct program *program = &model->program;
    uint64_t total_bytes = model_size(model, &device->info).bytes;
    uint64_t done_bytes = 0;
    for (weight_id i = 0; i < program->weight_count; i++) {
        struct weight_source source = *program_source(program, i);
        if (!progress_report(progress, done_bytes, total_bytes, error) ||
            (reader && !reader_read(reader, i, &source, error)))
            return false;
        if (!device->ops->weight_load(device, i, &source, error))
            return error_wrap(error, "loading %s", program->weights[i].modules[0]);
        done_bytes += weight_bytes(program_source(program, i), &device->info);
    }
    return progress_report(progress, done_bytes, total_bytes, error);
}

bool model_load(struct model *model, struct device *device, struct progress progress,
                struct error *error)
{
    if (device->info.reads_no_weights)
        return weights_load(model, NULL, device, progress, error);
    struct kept_weights *kept = arena_new(&model->arena, 1, sizeof *kept);
    if (!kept)
        return error_no_memory(error);
    kept->next = model->kept;
    model->kept = kept;

    struct reader reader;
    struct reader_config config = {model->program.weights, model->program.weight_count,
                                   device->info.maps_weights ? &kept->pages : NULL,
                                   .checks_stamps = !model->expected_digest};
    bool is_loaded = reader_open(&reader, config, error) &&
                     weights_load(model, &reader, device, progress, error);
    model->digest = reader.digest;
    reader_close(&reader);
    return is_loaded && digest_check(model, error);
}
