/* A folder's tensors by name, whether they are in one safetensors file or in shards. */
#pragma once

#include "model/checkpoint/safetensors.h"

struct checkpoint {
    const char *folder;
    struct snapshot *snapshot;
    const char *name;           /* of the one file, or of the index */
    const json_t *weight_map;   /* from the index; NULL for a single file */
    struct safetensors *shards; /* sorted by name */
    size_t shard_count;
    struct listed_tensor *tensors; /* of every shard, sorted by name */
    size_t tensor_count;
};

/* `name` comes from model_files_weights_find. Close the checkpoint even if this fails, and before
 * closing the snapshot. */
bool checkpoint_open(struct checkpoint *checkpoint, struct snapshot *snapshot, const char *name,
                     struct error *error);
/* Accepts a zeroed checkpoint. */
void checkpoint_close(struct checkpoint *checkpoint);

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name);
bool checkpoint_has_shape(const struct checkpoint *checkpoint, const char *name,
                          struct extent extent);
/* As safetensors_get, but the tensor may be missing. */
bool checkpoint_get(const struct checkpoint *checkpoint, const char *name, enum element element,
                    struct extent extent, struct tensor *tensor, struct error *error);
