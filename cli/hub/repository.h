/* One revision of a model on the hub, and its place in the cache. */
#pragma once

#include "cli/hub/cache.h"
#include "cli/hub/http.h"

struct repository {
    const char *name; /* OWNER/NAME */
    const char *revision;
    struct cache cache;
    struct http http;
    bool is_pinned;  /* the commit is fixed: the hub has named it, or the cached one must be kept */
    bool lacks_file; /* the commit has a needed file that could not be downloaded */
};

/* Downloads a file into the snapshot, or learns that the commit lacks it. The first file that is
 * found pins the commit, so that a model is never a mixture of two commits. */
bool repository_fetch(struct repository *repository, const char *name, enum presence *presence,
                      struct failure *failure);
