/* A model folder as it was when the model was opened: its JSON files parsed, its weight files open,
 * and the few bytes that say how to read the weights, kept in memory. A child process that inherits
 * a snapshot opens the same model, whatever has become of the folder. */
#pragma once

#include <jansson.h>

#include "runtime/arena.h"
#include "runtime/file.h"

/* A name that has been looked for. */
struct snapshot_entry {
    struct snapshot_entry *next;
    const char *name;
    struct file_stamp first_seen; /* what the path led to at first */
    json_t *json;                 /* if it was parsed */
    struct file file;             /* whose fd is -1 unless it is open */
    struct kept_range *kept;
};

struct snapshot {
    const char *folder;
    struct arena *arena;
    bool is_inherited; /* then the folder is only a name for messages */
    struct snapshot_entry *entries;
};

/* A snapshot for a child of the same build, which must also be given these descriptors. */
struct snapshot_export {
    const char *bytes;
    size_t size;
    const int *fds;
    size_t fd_count;
};

bool snapshot_init(struct snapshot *snapshot, const char *folder, struct arena *arena,
                   struct error *error);
/* Call this before the arena is freed. Accepts a zeroed snapshot. */
void snapshot_close(struct snapshot *snapshot);
void snapshot_close_files(struct snapshot *snapshot);

/* Also makes snapshot_check_folder watch the name. */
bool snapshot_has(struct snapshot *snapshot, const char *name);
/* The snapshot owns what these three return. They return NULL on failure. */
json_t *snapshot_json(struct snapshot *snapshot, const char *name, struct error *error);
struct snapshot_entry *snapshot_open(struct snapshot *snapshot, const char *name,
                                     struct error *error);
const char *snapshot_keep(struct snapshot *snapshot, struct snapshot_entry *entry, uint64_t offset,
                          size_t size, struct error *error);

/* Fails unless every name still leads to the file that it first did. If one does not, what was read
 * may come from two models. */
bool snapshot_check_folder(const struct snapshot *snapshot, struct error *error);
/* Fails if an open file has changed. */
bool snapshot_check_files(const struct snapshot *snapshot, struct error *error);

/* The result lives in the arena. */
bool snapshot_export(struct snapshot *snapshot, struct snapshot_export *exported,
                     struct error *error);
/* Fills a new snapshot from an export's bytes. */
bool snapshot_import(struct snapshot *snapshot, const char *bytes, size_t size,
                     struct error *error);

/* Puts the path of one of the folder's files before an error's message. Returns false, like
 * error_set. */
bool snapshot_wrap_error(const struct snapshot *snapshot, const char *name, struct error *error);
