/* Which of a repository's files a model needs. */
#pragma once

#include "cli/hub/hub.h"
#include "cli/hub/repository.h"

/* Whether the cache has all that is required. `doubtful` then names an optional file of which it
 * knows nothing, or is NULL. */
bool model_files_are_cached(struct repository *repository, enum hub_need need,
                            const char **doubtful);

bool model_files_fetch(struct repository *repository, enum hub_need need, struct failure *failure);
