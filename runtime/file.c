/* Maps files into memory. */
#include "runtime/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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

static bool descriptor_map(struct file_map *map, int fd, const char *path, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_errno(error, errno, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, TROUPE_CORRUPT, "%s is not a regular file", path);
    if (status.st_size == 0)
        return true;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return error_errno(error, errno, "cannot map %s", path);
    *map = (struct file_map){bytes, (size_t)status.st_size};
    return true;
}

bool file_map_open(struct file_map *map, const char *folder, const char *name, struct error *error)
{
    *map = (struct file_map){0};
    struct path path;
    if (!path_join(&path, folder, name, error))
        return false;
    /* Without O_NONBLOCK, a pipe by this name would hold the open forever. */
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_errno(error, errno, "cannot open %s", path.text);
    bool mapped = descriptor_map(map, fd, path.text, error);
    close(fd);
    return mapped;
}

void file_map_close(struct file_map *map)
{
    if (map->bytes)
        munmap((void *)map->bytes, map->size);
    *map = (struct file_map){0};
}
