/* Opens and reads files, and detects changes to them. */
#include "runtime/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/byte_size.h"
#include "runtime/clock.h"
#include "runtime/pages.h"

enum {
    CONTENTS_MAX_BYTES = 1 << 30,
};

bool path_join(struct path *path, const char *folder, const char *name, struct error *error)
{
    size_t size = strlen(folder);
    const char *slash = size && folder[size - 1] != '/' ? "/" : "";
    if (snprintf(path->text, sizeof path->text, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return error_errno(error, ENAMETOOLONG, "cannot open %s in %.200s", name, folder);
    return true;
}

bool file_exists(const char *folder, const char *name)
{
    struct path path;
    struct error error;
    struct stat status;
    return path_join(&path, folder, name, &error) && lstat(path.text, &status) == 0;
}

static uint64_t timespec_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static struct file_stamp stamp_of(const struct stat *status)
{
    return (struct file_stamp){status->st_ino, (uint64_t)status->st_size,
                               timespec_ns(status->st_mtim), timespec_ns(status->st_ctim)};
}

struct file_stamp file_stamp_at(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? stamp_of(&status) : (struct file_stamp){0};
}

static bool error_changed(const char *path, const char *how, struct error *error)
{
    return error_set(error, TROUPE_CORRUPT,
                     "%.600s changed after it was opened%s. Start again once nothing is writing to "
                     "the model's files",
                     path, how);
}

bool file_stamps_check(const char *path, struct file_stamp before, struct file_stamp now,
                       struct error *error)
{
    return memcmp(&before, &now, sizeof now) == 0 || error_changed(path, "", error);
}

static bool file_examine(struct file *file, struct error *error)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return error_errno(error, errno, "cannot read %s", file->path);
    file->stamp = stamp_of(&status);
    return S_ISREG(status.st_mode) ||
           error_set(error, TROUPE_CORRUPT, "%s is not a regular file", file->path);
}

bool file_open(struct file *file, const char *path, struct error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would block forever. */
    *file = (struct file){path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->fd < 0)
        return error_errno(error, errno, "cannot open %s", path);
    if (file_examine(file, error))
        return true;
    close(file->fd);
    file->fd = -1;
    return false;
}

bool file_read(const struct file *file, void *bytes, uint64_t offset, size_t size,
               struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file->fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0)
            return error_changed(file->path, ": it was truncated", error);
        if (count < 0 && errno != EINTR)
            return error_errno(error, errno, "cannot read %s", file->path);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool file_check_unchanged(const struct file *file, struct error *error)
{
    struct file now = *file;
    return file_examine(&now, error) &&
           file_stamps_check(file->path, file->stamp, now.stamp, error);
}

static bool file_copy(const struct file *file, struct pages *copy, struct error *error)
{
    if (file->stamp.size > CONTENTS_MAX_BYTES)
        return error_set(error, TROUPE_CORRUPT, "%.600s has %s, where %s is the most", file->path,
                         byte_size(file->stamp.size).text, byte_size(CONTENTS_MAX_BYTES).text);
    return pages_allocate(copy, file->stamp.size, error) &&
           file_read(file, copy->bytes, 0, copy->size, error) && file_check_unchanged(file, error);
}

bool file_contents_read(struct file_contents *contents, const char *folder, const char *name,
                        struct error *error)
{
    *contents = (struct file_contents){0};
    struct path path;
    struct file file;
    if (!path_join(&path, folder, name, error) || !file_open(&file, path.text, error))
        return false;
    struct pages copy = {0};
    bool is_read = file_copy(&file, &copy, error);
    close(file.fd);
    if (is_read)
        *contents = (struct file_contents){copy.bytes, copy.size};
    else
        pages_free(&copy);
    return is_read;
}

void file_contents_free(struct file_contents *contents)
{
    pages_free(&(struct pages){(char *)contents->bytes, contents->size});
    *contents = (struct file_contents){0};
}
