/* Opens the files that the index names, and no others: folders often hold stray weights. */
#include "model/checkpoint.h"

#include <string.h>

#include "model/layout.h"
#include "runtime/integer.h"
#include "runtime/json_file.h"

enum {
    MAX_SHARDS = 4096,
};

static const struct shard *shard_named(const struct checkpoint *checkpoint, const char *name)
{
    for (size_t i = 0; name && i < checkpoint->shard_count; i++)
        if (strcmp(checkpoint->shards[i].name, name) == 0)
            return &checkpoint->shards[i];
    return NULL;
}

static bool shard_open(struct checkpoint *checkpoint, const char *name,
                       const troupe_allocator *allocator, struct error *error)
{
    struct shard *shard = &checkpoint->shards[checkpoint->shard_count++];
    shard->name = name;
    return safetensors_open(&shard->file, checkpoint->folder, name, allocator, error);
}

static bool listed_shard_open(struct checkpoint *checkpoint, const char *tensor, const char *name,
                              const troupe_allocator *allocator, struct error *error)
{
    const char *folder = checkpoint->folder;
    /* A downloaded index must not lead to files outside its folder. */
    if (!name || strchr(name, '/'))
        return error_set(error, TROUPE_CORRUPT,
                         "%.400s: " LAYOUT_INDEX " must give %.200s the name of a file beside it",
                         folder, tensor);
    if (checkpoint->shard_count == MAX_SHARDS)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s: " LAYOUT_INDEX " lists more than %d shards. Save the model again "
                         "with a larger max_shard_size",
                         folder, MAX_SHARDS);
    if (!file_exists(folder, name))
        return error_set(error, TROUPE_NOT_FOUND,
                         "%.400s lacks the shard %.200s, which " LAYOUT_INDEX " lists. Download it "
                         "into that folder",
                         folder, name);
    return shard_open(checkpoint, name, allocator, error);
}

static bool index_load(struct checkpoint *checkpoint, struct error *error)
{
    json_t *index = json_file_load(checkpoint->folder, LAYOUT_INDEX, error);
    if (!index)
        return false;
    checkpoint->weight_map = json_incref(json_object_get(index, "weight_map"));
    json_decref(index);
    if (json_object_size(checkpoint->weight_map) == 0)
        return error_set(error, TROUPE_CORRUPT,
                         "%.400s: " LAYOUT_INDEX " has no weight_map. Download it again",
                         checkpoint->folder);
    return true;
}

bool checkpoint_open(struct checkpoint *checkpoint, const char *folder, struct arena *arena,
                     struct error *error)
{
    *checkpoint = (struct checkpoint){.folder = arena_copy(arena, folder, strlen(folder))};
    if (!checkpoint->folder)
        return error_no_memory(error);
    if (file_exists(folder, LAYOUT_INDEX) && !index_load(checkpoint, error))
        return false;
    size_t most = checkpoint->weight_map ? json_object_size(checkpoint->weight_map) : 1;
    checkpoint->shards = arena_new(arena, MIN(most, MAX_SHARDS), sizeof *checkpoint->shards);
    if (!checkpoint->shards)
        return error_no_memory(error);
    if (!checkpoint->weight_map)
        return shard_open(checkpoint, LAYOUT_WEIGHTS, arena->allocator, error);

    const char *tensor = NULL;
    json_t *value = NULL;
    json_object_foreach(checkpoint->weight_map, tensor, value)
    {
        const char *name = json_string_value(value);
        if (!shard_named(checkpoint, name) &&
            !listed_shard_open(checkpoint, tensor, name, arena->allocator, error))
            return false;
    }
    return true;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->shard_count; i++)
        safetensors_close(&checkpoint->shards[i].file);
    json_decref(checkpoint->weight_map);
    *checkpoint = (struct checkpoint){0};
}

/* The shard that should hold a tensor; NULL if the index does not list it. */
static const struct shard *shard_of(const struct checkpoint *checkpoint, const char *tensor)
{
    if (!checkpoint->weight_map)
        return checkpoint->shards;
    return shard_named(checkpoint,
                       json_string_value(json_object_get(checkpoint->weight_map, tensor)));
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name)
{
    const struct shard *shard = shard_of(checkpoint, name);
    return shard && safetensors_has(&shard->file, name);
}

bool checkpoint_has_shape(const struct checkpoint *checkpoint, const char *name,
                          struct extent extent)
{
    const struct shard *shard = shard_of(checkpoint, name);
    return shard && safetensors_has_shape(&shard->file, name, extent);
}

bool checkpoint_get(const struct checkpoint *checkpoint, const char *name, enum element element,
                    struct extent extent, struct tensor *tensor, struct error *error)
{
    const struct shard *shard = shard_of(checkpoint, name);
    if (!shard || !safetensors_has(&shard->file, name))
        error_set(error, TROUPE_CORRUPT,
                  "there is no tensor %s, which config.json implies. Take all the files from the "
                  "same model",
                  name);
    else if (safetensors_get(&shard->file, name, element, extent, tensor, error))
        return true;

    struct path path;
    return path_join(&path, checkpoint->folder, shard ? shard->name : LAYOUT_INDEX, error) &&
           error_wrap(error, "%s", path.text);
}
