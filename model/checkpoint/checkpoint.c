/* As in transformers, an index says only which files to open, and every tensor in those files
 * counts. If two tensors have one name, the one in the last file by name wins. Other files are
 * ignored, because folders often hold stray weights. */
#include "model/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "model/checkpoint/model_files.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    MAX_SHARDS = 4096,
};

struct listed_tensor {
    const char *name;
    const struct safetensors *shard;
};

static bool shard_open(struct checkpoint *checkpoint, const char *name, struct error *error)
{
    return safetensors_open(&checkpoint->shards[checkpoint->shard_count++], checkpoint->snapshot,
                            name, error);
}

static bool listed_shard_open(struct checkpoint *checkpoint, const char *name, struct error *error)
{
    if (checkpoint->shard_count == MAX_SHARDS)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s: %.200s lists more than %d shards. Save the model again with a "
                         "larger max_shard_size",
                         checkpoint->folder, checkpoint->name, MAX_SHARDS);
    if (!snapshot_has(checkpoint->snapshot, name))
        return error_set(error, TROUPE_NOT_FOUND,
                         "%.400s lacks the shard %.200s, which %.200s lists. Download it into that "
                         "folder",
                         checkpoint->folder, name, checkpoint->name);
    return shard_open(checkpoint, name, error);
}

static int name_compare(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* `names` has room for every member of the map. */
static bool listed_shards_open(struct checkpoint *checkpoint, json_t *weight_map,
                               const char **names, struct error *error)
{
    size_t count = 0;
    const char *tensor = NULL;
    json_t *value = NULL;
    json_object_foreach(weight_map, tensor, value)
    {
        if (!model_files_is_inner_path(value))
            return error_set(error, TROUPE_CORRUPT,
                             "%.400s: %.200s must give %.200s the name of a file in that folder",
                             checkpoint->folder, checkpoint->name, tensor);
        names[count++] = json_string_value(value);
    }
    qsort((void *)names, count, sizeof *names, name_compare);
    for (size_t i = 0; i < count; i++) {
        bool is_new = i == 0 || strcmp(names[i], names[i - 1]) != 0;
        if (is_new && !listed_shard_open(checkpoint, names[i], error))
            return false;
    }
    return true;
}

static bool index_follow(struct checkpoint *checkpoint, struct error *error)
{
    json_t *index = snapshot_json(checkpoint->snapshot, checkpoint->name, error);
    if (!index)
        return false;
    json_t *weight_map = json_object_get(index, "weight_map");
    size_t count = json_object_size(weight_map);
    if (count == 0)
        return error_set(error, TROUPE_CORRUPT,
                         "%.400s: %.200s has no weight_map. Download it again", checkpoint->folder,
                         checkpoint->name);
    struct arena *arena = checkpoint->snapshot->arena;
    checkpoint->weight_map = weight_map;
    checkpoint->shards = arena_new(arena, MIN(count, MAX_SHARDS), sizeof *checkpoint->shards);
    const char **names = (const char **)allocator_new(arena->allocator, count, sizeof *names);
    bool is_open = checkpoint->shards && names
                       ? listed_shards_open(checkpoint, weight_map, names, error)
                       : error_no_memory(error);
    allocator_free(arena->allocator, (void *)names);
    return is_open;
}

static int tensor_compare(const void *left, const void *right)
{
    const struct listed_tensor *a = left;
    const struct listed_tensor *b = right;
    return strcmp(a->name, b->name);
}

/* A model with experts may have a hundred shards and 100,000 tensors, so a look-up must not try
 * each shard in turn. */
static bool tensors_list(struct checkpoint *checkpoint, struct error *error)
{
    const struct safetensors *end = checkpoint->shards + checkpoint->shard_count;
    size_t count = 0;
    for (const struct safetensors *shard = checkpoint->shards; shard < end; shard++)
        count += json_object_size(shard->header);
    struct listed_tensor *tensors = arena_new(checkpoint->snapshot->arena, count, sizeof *tensors);
    if (!tensors)
        return error_no_memory(error);
    count = 0;
    for (const struct safetensors *shard = checkpoint->shards; shard < end; shard++) {
        for (size_t i = 0; i < json_object_size(shard->header); i++)
            tensors[count++] = (struct listed_tensor){shard->tensors[i].name, shard};
    }
    qsort(tensors, count, sizeof *tensors, tensor_compare);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++) {
        if (distinct == 0 || tensor_compare(&tensors[distinct - 1], &tensors[i]) != 0)
            tensors[distinct++] = tensors[i];
        else if (tensors[i].shard > tensors[distinct - 1].shard)
            tensors[distinct - 1] = tensors[i];
    }
    checkpoint->tensors = tensors;
    checkpoint->tensor_count = distinct;
    return true;
}

static bool only_shard_open(struct checkpoint *checkpoint, struct error *error)
{
    checkpoint->shards = arena_new(checkpoint->snapshot->arena, 1, sizeof *checkpoint->shards);
    return checkpoint->shards ? shard_open(checkpoint, checkpoint->name, error)
                              : error_no_memory(error);
}

bool checkpoint_open(struct checkpoint *checkpoint, struct snapshot *snapshot, const char *name,
                     struct error *error)
{
    *checkpoint = (struct checkpoint){snapshot->folder, snapshot, .name = name};
    bool is_open = model_files_is_index(name) ? index_follow(checkpoint, error)
                                              : only_shard_open(checkpoint, error);
    return is_open && tensors_list(checkpoint, error);
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->shard_count; i++)
        safetensors_close(&checkpoint->shards[i]);
    *checkpoint = (struct checkpoint){0};
}

/* NULL if no shard has the tensor. */
static const struct safetensors *shard_of(const struct checkpoint *checkpoint, const char *tensor)
{
    struct listed_tensor key = {.name = tensor};
    const struct listed_tensor *found =
        bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key, tensor_compare);
    return found ? found->shard : NULL;
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name)
{
    return shard_of(checkpoint, name);
}

bool checkpoint_has_shape(const struct checkpoint *checkpoint, const char *name,
                          struct extent extent)
{
    const struct safetensors *shard = shard_of(checkpoint, name);
    return shard && safetensors_has_shape(shard, name, extent);
}

bool checkpoint_get(const struct checkpoint *checkpoint, const char *name, enum element element,
                    struct extent extent, struct tensor *tensor, struct error *error)
{
    const struct safetensors *shard = shard_of(checkpoint, name);
    if (shard)
        return safetensors_get(shard, name, element, extent, tensor, error) ||
               error_wrap(error, "%s", shard->entry->file.path);
    const char *listed = json_string_value(json_object_get(checkpoint->weight_map, name));
    struct path path;
    return path_join(&path, checkpoint->folder, listed ? listed : checkpoint->name, error) &&
           error_set(error, TROUPE_CORRUPT,
                     "%.600s: there is no tensor %s, which config.json implies. Take all the files "
                     "from the same model",
                     path.text, name);
}
