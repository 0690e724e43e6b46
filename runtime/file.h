/* Read-only access to the files of a folder. Errors name the path.
 * Always: files are read and never mapped, so no change to one can fault or alter what was read. */
#pragma once

#include <limits.h>

#include "runtime/error.h"

struct path {
    char text[PATH_MAX];
};

/* Identifies one version of a file. It differs after any write, since no program can set the change
 * time back. It also differs after a rename, a chmod or an unlink. */
struct file_stamp {
    uint64_t inode;
    uint64_t size;
    uint64_t modified_ns;
    uint64_t changed_ns;
};

struct file {
    const char *path; /* must outlive the struct */
    int fd;
    struct file_stamp stamp; /* taken when the file was opened */
};

/* A private copy of a whole file. */
struct file_contents {
    const char *bytes; /* NULL if the file is empty; no NUL follows */
    size_t size;
};

bool path_join(struct path *path, const char *folder, const char *name, struct error *error);

/* True for a broken link too, so that opening it reports the damage. */
bool file_exists(const char *folder, const char *name);
/* The stamp of the file that is at `path` now. Zeroed if there is none. */
struct file_stamp file_stamp_at(const char *path);
/* Fails, saying that the file changed, unless the stamps are equal. */
bool file_stamps_check(const char *path, struct file_stamp before, struct file_stamp now,
                       struct error *error);

/* The caller closes `fd`, which is -1 on failure. */
bool file_open(struct file *file, const char *path, struct error *error);
/* The range must be within the size that the file had when it was opened. Any thread may call
 * it. */
bool file_read(const struct file *file, void *bytes, uint64_t offset, size_t size,
               struct error *error);
bool file_check_unchanged(const struct file *file, struct error *error);

/* Fails if the file changes while it is read. */
bool file_contents_read(struct file_contents *contents, const char *folder, const char *name,
                        struct error *error);
/* Accepts a zeroed struct. */
void file_contents_free(struct file_contents *contents);
