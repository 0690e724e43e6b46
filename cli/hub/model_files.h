/* Which of a repository's files a model needs. */
#pragma once

#include "cli/hub/hub.h"
#include "cli/hub/repository.h"

/* Whether the cache has every required file. If so, `unknown_file` names an optional file that the
 * cache knows nothing of, or is NULL. */
bool model_files_are_cached(struct repository *repository, enum hub_need need,
                            const char **unknown_file);

bool model_files_fetch(struct repository *repository, enum hub_need need, struct failure *failure);
