/* Downloads into HASH.incomplete under the blob's lock, resuming what is there.
 * Always: a blob gets its name only after its size and hash are checked and it is on the disk. */
#include "cli/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"

enum {
    CHUNK_BYTES = 1 << 20,
    SHA1_DIGITS = 40,
};

struct download {
    struct http *http;
    const struct remote_file *file;
    const char *path;
    int descriptor;
    uint64_t size; /* the bytes that have arrived */
    uint64_t size_at_start;
    double start_s;
};

static void show_progress(const struct download *download)
{
    uint64_t gained = download->size - download->size_at_start;
    double bytes_per_s = (double)gained / (clock_now_s() - download->start_s + 1e-3);
    char label[200];
    snprintf(label, sizeof label, "%s of %s, %s/s  %s", size_text(download->size).text,
             size_text(download->file->size).text, size_text((uint64_t)bytes_per_s).text,
             download->file->name);
    console_progress(label, download->size, download->file->size);
}

static bool store(void *context, uint64_t offset, const char *bytes, size_t size,
                  struct failure *failure)
{
    struct download *download = context;
    if (offset + size > download->file->size)
        return fail(failure, TROUPE_CORRUPT,
                    "the hub sends more than the %" PRIu64 " bytes that it announced",
                    download->file->size);
    if (offset < download->size_at_start)
        download->size_at_start = offset;
    while (size) {
        ssize_t written = pwrite(download->descriptor, bytes, size, (off_t)offset);
        if (written < 0)
            return fail_errno(failure, errno, "cannot write %s", download->path);
        bytes += written;
        size -= (size_t)written;
        offset += (uint64_t)written;
    }
    download->size = offset;
    show_progress(download);
    return true;
}

static bool check_space(const struct download *download, struct failure *failure)
{
    struct statvfs disk;
    if (fstatvfs(download->descriptor, &disk) != 0 || !disk.f_blocks)
        return true;
    uint64_t needed = download->file->size - download->size;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return needed <= available ||
           fail(failure, TROUPE_SYSTEM,
                "it needs %s, and the cache's disk has %s free. Make room, or set HF_HOME to a "
                "folder on another disk",
                size_text(needed).text, size_text(available).text);
}

/* A response may end early without an error, so this repeats the request while it makes
 * progress. */
static bool receive(struct download *download, struct failure *failure)
{
    const struct remote_file *file = download->file;
    download->size_at_start = download->size;
    download->start_s = clock_now_s();
    while (download->size < file->size) {
        uint64_t offset = download->size;
        struct http_response response;
        if (!http_get(download->http, file->url, offset, store, download, &response, failure))
            return false;
        /* A connection that broke after the last byte was retried with an empty range. */
        if (download->size < file->size && response.status != 200 && response.status != 206)
            return fail(failure, TROUPE_SYSTEM, "the hub answers with HTTP %ld %s", response.status,
                        response.error_message);
        if (download->size <= offset)
            return fail(failure, TROUPE_CORRUPT,
                        "the hub sent %" PRIu64 " of the %" PRIu64 " bytes that it announced",
                        download->size, file->size);
    }
    return true;
}

static bool digest_contents(const struct download *download, EVP_MD_CTX *digest,
                            struct failure *failure)
{
    SCOPED char *chunk = alloc_zeroed(CHUNK_BYTES, 1);
    SCOPED char *label = alloc_format("checking %s", download->file->name);
    for (uint64_t offset = 0; !interrupt_signal();) {
        ssize_t size = pread(download->descriptor, chunk, CHUNK_BYTES, (off_t)offset);
        if (size <= 0)
            return size == 0 || fail_errno(failure, errno, "cannot read %s", download->path);
        EVP_DigestUpdate(digest, chunk, (size_t)size);
        offset += (uint64_t)size;
        console_progress(label, offset, download->file->size);
    }
    return fail_quietly(failure);
}

static bool check_hash(const struct download *download, struct failure *failure)
{
    const struct remote_file *file = download->file;
    bool is_git_blob = strlen(file->hash) == SHA1_DIGITS;
    SCOPED char *git_header = alloc_format("blob %" PRIu64, file->size);
    EVP_MD_CTX *digest = alloc_check(EVP_MD_CTX_new());
    bool ok = EVP_DigestInit_ex(digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL) ||
              fail(failure, TROUPE_SYSTEM, "OpenSSL cannot compute the file's hash");
    if (ok && is_git_blob)
        EVP_DigestUpdate(digest, git_header, strlen(git_header) + 1);
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned sum_size = 0;
    ok = ok && digest_contents(download, digest, failure);
    if (ok)
        EVP_DigestFinal_ex(digest, sum, &sum_size);
    EVP_MD_CTX_free(digest);

    char hash[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < sum_size; i++)
        snprintf(hash + 2 * i, 3, "%02x", sum[i]);
    if (ok && strcmp(hash, file->hash) != 0)
        return fail(failure, TROUPE_CORRUPT,
                    "it arrived damaged: its hash is %s, not %s. Try again, and check HF_ENDPOINT "
                    "and HTTPS_PROXY if this repeats",
                    hash, file->hash);
    return ok;
}

static bool fill_from(struct download *download, uint64_t offset, struct failure *failure)
{
    const struct remote_file *file = download->file;
    download->size = offset;
    if (ftruncate(download->descriptor, (off_t)offset) != 0)
        return fail_errno(failure, errno, "cannot write %s", download->path);
    console_log(file->size >= CHUNK_BYTES ? TROUPE_LOG_INFO : TROUPE_LOG_DEBUG, "%s %s (%s)",
                offset ? "resuming" : "downloading", file->name, size_text(file->size).text);
    bool ok = check_space(download, failure) && receive(download, failure) &&
              check_hash(download, failure);
    console_progress_end();
    return ok;
}

static bool download_blob(struct http *http, const struct remote_file *file, const char *blob,
                          struct failure *failure)
{
    SCOPED char *path = alloc_format("%s.incomplete", blob);
    struct download download = {.http = http, .file = file, .path = path};
    download.descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (download.descriptor < 0)
        return fail_errno(failure, errno, "cannot write %s", path);
    uint64_t kept = (uint64_t)lseek(download.descriptor, 0, SEEK_END);
    bool ok = fill_from(&download, kept <= file->size ? kept : 0, failure);
    /* The damage may lie in what an earlier run left. */
    if (!ok && failure->status == TROUPE_CORRUPT && kept)
        ok = fill_from(&download, 0, failure);
    if (ok && (fsync(download.descriptor) != 0 || rename(path, blob) != 0))
        ok = fail_errno(failure, errno, "cannot write %s", blob);
    else if (!ok && failure->status == TROUPE_CORRUPT)
        unlink(path);
    close(download.descriptor);
    return ok;
}

bool download_file(struct http *http, const struct cache *cache, const struct remote_file *file,
                   struct failure *failure)
{
    SCOPED char *path = cache_file_path(cache, file->name);
    SCOPED char *blob = cache_blob_path(cache, file->hash);
    if (file_has_size(path, file->size))
        return true;
    int lock = cache_lock(cache, file->hash, failure);
    if (lock < 0)
        return false;
    /* Whoever held the lock may have done the work. */
    bool ok = file_has_size(path, file->size) ||
              ((file_has_size(blob, file->size) || download_blob(http, file, blob, failure)) &&
               cache_link(cache, file->name, file->hash, failure));
    close(lock);
    return ok || fail_wrap(failure, "downloading %s", file->name);
}
