/* Which files a model folder holds, and what to tell someone whose folder holds other things. */
#pragma once

#include "model/checkpoint/snapshot.h"

#define LAYOUT_CONFIG "config.json"
#define LAYOUT_WEIGHTS "model.safetensors"
#define LAYOUT_INDEX "model.safetensors.index.json"

/* Checks that `folder` is one, and has config.json. */
bool layout_config_check(const char *folder, struct error *error);
/* Makes the snapshot watch the files that the tokenizer and the chat template come from. */
void layout_watch_text_files(struct snapshot *snapshot);

/* The safetensors file or the index that transformers would load. NULL on failure, which is
 * TROUPE_NOT_FOUND if the folder has no weights. */
const char *layout_weights_find(struct snapshot *snapshot, struct error *error);
/* The same question, of a folder that is not open. */
bool layout_weights_check(const char *folder, const troupe_allocator *allocator,
                          struct error *error);

bool layout_is_index(const char *name);
/* Whether it is a string that cannot lead out of the folder, as a downloaded file must not. */
bool layout_is_inner_path(const json_t *name);
