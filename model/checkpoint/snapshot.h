/* A model folder as it was when the model was opened: its JSON files parsed, its weight files open,
 * and the few bytes kept that say how to read those. A child process that inherits a snapshot opens
 * the same model, whatever has become of the folder. */
#pragma once

#include <jansson.h>

#include "runtime/arena.h"
#include "runtime/file.h"

/* A name that has been looked for. */
struct snapshot_entry {
    struct snapshot_entry *next;
    const char *name;
    struct file_stamp first_seen; /* by its path */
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
/* Before the arena is freed. Accepts a zeroed snapshot. */
void snapshot_close(struct snapshot *snapshot);
void snapshot_close_files(struct snapshot *snapshot);

/* Also makes snapshot_check_folder watch the name. */
bool snapshot_has(struct snapshot *snapshot, const char *name);
/* What these three give is the snapshot's. NULL on failure. */
json_t *snapshot_json(struct snapshot *snapshot, const char *name, struct error *error);
struct snapshot_entry *snapshot_open(struct snapshot *snapshot, const char *name,
                                     struct error *error);
const char *snapshot_keep(struct snapshot *snapshot, struct snapshot_entry *entry, uint64_t offset,
                          size_t size, struct error *error);

/* Fails unless every name still leads to what it first did. Otherwise what was read may be from two
 * models. */
bool snapshot_check_folder(const struct snapshot *snapshot, struct error *error);
/* Fails if an open file has changed. */
bool snapshot_check_files(const struct snapshot *snapshot, struct error *error);

/* The result lives in the arena. */
bool snapshot_export(struct snapshot *snapshot, struct snapshot_export *exported,
                     struct error *error);
/* Into a new snapshot, from an export's bytes. */
bool snapshot_import(struct snapshot *snapshot, const char *bytes, size_t size,
                     struct error *error);

/* Puts the path of one of the folder's files before an error's message. False, as error_set is. */
bool snapshot_wrap_error(const struct snapshot *snapshot, const char *name, struct error *error);
