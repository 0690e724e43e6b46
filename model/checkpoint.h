/* A folder's tensors by name, whether they are in one safetensors file or in shards. */
#pragma once

#include "model/safetensors.h"
#include "runtime/arena.h"

struct shard {
    const char *name;
    struct safetensors file;
};

struct checkpoint {
    const char *folder;
    json_t *weight_map; /* the index's: each tensor's shard. NULL for a single file */
    struct shard *shards;
    size_t shard_count;
};

/* Close it even if this fails, and before the arena is freed. */
bool checkpoint_open(struct checkpoint *checkpoint, const char *folder, struct arena *arena,
                     struct error *error);
/* Accepts a zeroed checkpoint. */
void checkpoint_close(struct checkpoint *checkpoint);

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name);
bool checkpoint_has_shape(const struct checkpoint *checkpoint, const char *name,
                          struct extent extent);
/* As safetensors_get, but the tensor may be missing. */
bool checkpoint_get(const struct checkpoint *checkpoint, const char *name, enum element element,
                    struct extent extent, struct tensor *tensor, struct error *error);
