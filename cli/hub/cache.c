/* Reads and writes the cache, so that a reader at any moment sees only what is complete. */
#include "cli/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"

bool is_hex(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

static void read_ref(const struct cache *cache, const char *revision, char *commit)
{
    SCOPED char *path = alloc_format("%s/refs/%s", cache->folder, revision);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(commit, COMMIT_DIGITS + 1, file) || !is_hex(commit, COMMIT_DIGITS))
        commit[0] = '\0';
    if (file)
        fclose(file);
}

void cache_open(struct cache *cache, const char *root, const char *repository, const char *revision)
{
    int owner_size = (int)strcspn(repository, "/");
    SCOPED char *name =
        alloc_format("models--%.*s--%s", owner_size, repository, repository + owner_size + 1);
    *cache = (struct cache){
        .folder = alloc_format("%s/%s", root, name),
        .lock_folder = alloc_format("%s/.locks/%s", root, name),
    };
    if (is_hex(revision, COMMIT_DIGITS))
        memcpy(cache->commit, revision, COMMIT_DIGITS);
    else
        read_ref(cache, revision, cache->commit);
}

void cache_close(struct cache *cache)
{
    free(cache->folder);
    free(cache->lock_folder);
}

char *cache_snapshot_folder(const struct cache *cache)
{
    return alloc_format("%s/snapshots/%s", cache->folder, cache->commit);
}

char *cache_file_path(const struct cache *cache, const char *name)
{
    return alloc_format("%s/snapshots/%s/%s", cache->folder, cache->commit, name);
}

char *cache_blob_path(const struct cache *cache, const char *hash)
{
    return alloc_format("%s/blobs/%s", cache->folder, hash);
}

static char *absence_path(const struct cache *cache, const char *name)
{
    return alloc_format("%s/.no_exist/%s/%s", cache->folder, cache->commit, name);
}

enum presence cache_presence(const struct cache *cache, const char *name)
{
    SCOPED char *file = cache_file_path(cache, name);
    SCOPED char *absence = absence_path(cache, name);
    if (!cache->commit[0])
        return PRESENCE_UNKNOWN;
    if (access(file, F_OK) == 0)
        return PRESENCE_CACHED;
    return access(absence, F_OK) == 0 ? PRESENCE_ABSENT : PRESENCE_UNKNOWN;
}

bool file_has_size(const char *path, uint64_t size)
{
    struct stat status;
    return stat(path, &status) == 0 && (uint64_t)status.st_size == size;
}

static bool fail_to_write(const char *path, struct failure *failure)
{
    return fail(failure, TROUPE_SYSTEM,
                "cannot write %s: %s. Set HF_HOME to a folder that you can write to", path,
                strerror(errno));
}

static bool make_parents(const char *path, struct failure *failure)
{
    SCOPED char *parent = alloc_format("%s", path);
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0777) != 0 && errno != EEXIST)
            return fail_to_write(parent, failure);
        *slash = '/';
    }
    return true;
}

/* Some versions of Python's filelock remove the file when they unlock it, and a lock on a removed
 * file excludes nobody. On a file system without locks, the hash check is the only guard. */
static bool try_lock(int descriptor)
{
    struct stat status;
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0)
        return errno != EWOULDBLOCK && errno != EINTR;
    return fstat(descriptor, &status) != 0 || status.st_nlink > 0;
}

int cache_lock(const struct cache *cache, const char *hash, struct failure *failure)
{
    SCOPED char *path = alloc_format("%s/%s.lock", cache->lock_folder, hash);
    SCOPED char *blob = cache_blob_path(cache, hash);
    if (!make_parents(path, failure) || !make_parents(blob, failure))
        return -1;
    for (unsigned tries = 0;; tries++) {
        int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
        if (descriptor < 0) {
            fail_to_write(path, failure);
            return -1;
        }
        if (try_lock(descriptor))
            return descriptor;
        close(descriptor);
        if (tries == 5)
            console_log(TROUPE_LOG_INFO, "waiting for another download, which holds %s", path);
        if (!wait_sleep(0.1, failure))
            return -1;
    }
}

bool cache_link(const struct cache *cache, const char *name, const char *hash,
                struct failure *failure)
{
    SCOPED char *path = cache_file_path(cache, name);
    SCOPED char *target = alloc_format("%s../../blobs/%s", strchr(name, '/') ? "../" : "", hash);
    SCOPED char *blob = cache_blob_path(cache, hash);
    if (!make_parents(path, failure))
        return false;
    unlink(path);
    /* Without symbolic links, move the blob into the snapshot, as huggingface_hub does. */
    return symlink(target, path) == 0 || errno == EEXIST || rename(blob, path) == 0 ||
           fail_to_write(path, failure);
}

static bool write_file(const char *path, const char *text, struct failure *failure)
{
    if (!make_parents(path, failure))
        return false;
    SCOPED char *draft = alloc_format("%s.%d.tmp", path, (int)getpid());
    FILE *file = fopen(draft, "we");
    bool ok = file && fputs(text, file) >= 0;
    ok = file && fclose(file) == 0 && ok && rename(draft, path) == 0;
    if (!ok) {
        fail_to_write(path, failure);
        unlink(draft);
    }
    return ok;
}

void cache_note_absent(const struct cache *cache, const char *name)
{
    SCOPED char *path = absence_path(cache, name);
    struct failure ignored;
    write_file(path, "", &ignored);
}

bool cache_write_ref(const struct cache *cache, const char *revision, struct failure *failure)
{
    char known[COMMIT_DIGITS + 1];
    read_ref(cache, revision, known);
    if (strcmp(revision, cache->commit) == 0 || strcmp(known, cache->commit) == 0)
        return true;
    SCOPED char *path = alloc_format("%s/refs/%s", cache->folder, revision);
    return write_file(path, cache->commit, failure);
}
