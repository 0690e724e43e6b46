/* Read-only access to the files of a folder. Errors name the path. */
#pragma once

#include <limits.h>

#include "runtime/error.h"

struct path {
    char text[PATH_MAX];
};

struct file_map {
    const char *bytes; /* NULL if the file is empty; no NUL follows */
    size_t size;
};

bool path_join(struct path *path, const char *folder, const char *name, struct error *error);

/* True for a broken link too, so that opening it reports the damage. */
bool file_exists(const char *folder, const char *name);

bool file_map_open(struct file_map *map, const char *folder, const char *name, struct error *error);
/* Accepts a zeroed map. */
void file_map_close(struct file_map *map);
