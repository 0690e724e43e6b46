/* Which files a model folder holds, and what to tell someone whose folder holds other things. */
#pragma once

#include "model/checkpoint/snapshot.h"

#define MODEL_FILE_CONFIG "config.json"
#define MODEL_FILE_WEIGHTS "model.safetensors"
#define MODEL_FILE_INDEX "model.safetensors.index.json"

/* Checks that `folder` is a folder, and has config.json. */
bool model_files_config_check(const char *folder, struct error *error);
/* Makes the snapshot watch the files that the tokenizer and the chat template come from. */
void model_files_watch_text_files(struct snapshot *snapshot);

/* The safetensors file or the index that transformers would load. NULL on failure, which is
 * TROUPE_NOT_FOUND if the folder has no weights. */
const char *model_files_weights_find(struct snapshot *snapshot, struct error *error);
/* Checks that a folder which is not open has such weights. */
bool model_files_weights_check(const char *folder, const troupe_allocator *allocator,
                               struct error *error);

bool model_files_is_index(const char *name);
/* Whether `name` is a path that stays inside the folder. Names from a downloaded file must pass
 * this. */
bool model_files_is_inner_path(const json_t *name);
