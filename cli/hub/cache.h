/* One repository in the Hugging Face cache, laid out as huggingface_hub does it:
 *
 *   models--OWNER--NAME/blobs/HASH              a file's bytes
 *                       snapshots/COMMIT/FILE   a link to its blob
 *                       .no_exist/COMMIT/FILE   a note that the commit has no such file
 *                       refs/REVISION           a commit
 *   .locks/models--OWNER--NAME/HASH.lock        held while a blob is written
 *
 * Callers check every name that they pass, which may lie one folder deep, and free every path. */
#pragma once

#include "cli/base/failure.h"

enum {
    COMMIT_DIGITS = 40,
};

struct cache {
    char *folder;
    char *lock_folder;
    char commit[COMMIT_DIGITS + 1]; /* the snapshot in use, or "" */
};

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_ABSENT, /* the commit has no such file */
    PRESENCE_CACHED,
};

bool is_hex(const char *text, size_t digits);

/* Finds the commit that `revision` last stood for, if there is one. Writes nothing. */
void cache_open(struct cache *cache, const char *root, const char *repository,
                const char *revision);
void cache_close(struct cache *cache);

char *cache_snapshot_folder(const struct cache *cache);
char *cache_file_path(const struct cache *cache, const char *name);
char *cache_blob_path(const struct cache *cache, const char *hash);
enum presence cache_presence(const struct cache *cache, const char *name);
bool file_has_size(const char *path, uint64_t size);

/* Waits for the lock on a blob, and returns its descriptor, or -1 on failure. Closing the
 * descriptor unlocks it. */
int cache_lock(const struct cache *cache, const char *hash, struct failure *failure);
bool cache_link(const struct cache *cache, const char *name, const char *hash,
                struct failure *failure);
/* Errors are ignored, because the note only saves a later request. */
void cache_note_absent(const struct cache *cache, const char *name);
bool cache_write_ref(const struct cache *cache, const char *revision, struct failure *failure);
