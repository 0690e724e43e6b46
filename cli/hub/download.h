/* Brings one file into the cache. */
#pragma once

#include "cli/hub/cache.h"
#include "cli/hub/http.h"

struct remote_file {
    const char *name;
    const char *url;
    const char *hash; /* the SHA-256 of a large file, or else git's SHA-1 of the blob */
    uint64_t size;
};

/* Does nothing if the snapshot has it. What arrived before a failure is kept for the next try. */
bool download_file(struct http *http, const struct cache *cache, const struct remote_file *file,
                   struct failure *failure);
