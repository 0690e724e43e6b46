/* Reads each thing once, and answers from memory after that. */
#include "model/checkpoint/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/buffer.h"
#include "runtime/child.h"
#include "runtime/json_file.h"
#include "runtime/json_text.h"

/* A file's ranges form a tree, in which each bit of an offset's hash picks a child. */
struct kept_range {
    struct kept_range *children[2];
    uint64_t offset;
    size_t size;
    char bytes[];
};

bool snapshot_init(struct snapshot *snapshot, const char *folder, struct arena *arena,
                   struct error *error)
{
    *snapshot = (struct snapshot){arena_copy(arena, folder, strlen(folder)), .arena = arena};
    return snapshot->folder || error_no_memory(error);
}

void snapshot_close_files(struct snapshot *snapshot)
{
    for (struct snapshot_entry *entry = snapshot->entries; entry; entry = entry->next) {
        if (entry->file.fd >= 0)
            close(entry->file.fd);
        entry->file.fd = -1;
    }
}

void snapshot_close(struct snapshot *snapshot)
{
    snapshot_close_files(snapshot);
    for (struct snapshot_entry *entry = snapshot->entries; entry; entry = entry->next)
        json_decref(entry->json);
    *snapshot = (struct snapshot){0};
}

/* Adds an entry if the name is new. Returns NULL on failure. */
static struct snapshot_entry *entry_find(struct snapshot *snapshot, const char *name,
                                         struct error *error)
{
    struct snapshot_entry **link = &snapshot->entries;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    struct path path;
    if (*link || !path_join(&path, snapshot->folder, name, error))
        return *link;
    struct snapshot_entry *entry = arena_new(snapshot->arena, 1, sizeof *entry);
    const char *copy = arena_copy(snapshot->arena, path.text, strlen(path.text));
    if (!entry || !copy) {
        (void)error_no_memory(error);
        return NULL;
    }
    entry->name = copy + strlen(copy) - strlen(name);
    entry->file = (struct file){copy, .fd = -1};
    if (!snapshot->is_inherited)
        entry->first_seen = file_stamp_at(copy);
    return *link = entry;
}

/* The arena records a failed allocation here, and snapshot_check_folder reports it. */
bool snapshot_has(struct snapshot *snapshot, const char *name)
{
    const struct snapshot_entry *entry = entry_find(snapshot, name, &(struct error){0});
    if (snapshot->is_inherited)
        return entry && (entry->json || entry->file.fd >= 0);
    return file_exists(snapshot->folder, name);
}

json_t *snapshot_json(struct snapshot *snapshot, const char *name, struct error *error)
{
    struct snapshot_entry *entry = entry_find(snapshot, name, error);
    if (entry && !entry->json)
        entry->json = json_file_load(snapshot->folder, name, error);
    return entry ? entry->json : NULL;
}

/* A child inherits the descriptor under the same number, which must not be that of the child's
 * socket or of stdio. */
static bool descriptor_raise(struct file *file, struct error *error)
{
    int low = file->fd;
    if (low > CHILD_SOCKET)
        return true;
    file->fd = fcntl(low, F_DUPFD_CLOEXEC, CHILD_SOCKET + 1);
    bool is_raised = file->fd >= 0 || error_errno(error, errno, "cannot open %s", file->path);
    close(low);
    return is_raised;
}

struct snapshot_entry *snapshot_open(struct snapshot *snapshot, const char *name,
                                     struct error *error)
{
    struct snapshot_entry *entry = entry_find(snapshot, name, error);
    if (!entry || entry->file.fd >= 0)
        return entry;
    struct file *file = &entry->file;
    return file_open(file, file->path, error) && descriptor_raise(file, error) ? entry : NULL;
}

/* The link to a range, or else the empty link where it belongs. */
static struct kept_range **range_link(struct snapshot_entry *entry, uint64_t offset, size_t size)
{
    struct kept_range **link = &entry->kept;
    uint64_t hash = XXH64(&offset, sizeof offset, 0);
    for (; *link && ((*link)->offset != offset || (*link)->size != size); hash >>= 1)
        link = &(*link)->children[hash & 1];
    return link;
}

static struct kept_range *range_add(struct snapshot *snapshot, struct snapshot_entry *entry,
                                    uint64_t offset, size_t size, struct error *error)
{
    struct kept_range *range = arena_new(snapshot->arena, 1, sizeof *range + size);
    if (!range) {
        (void)error_no_memory(error);
        return NULL;
    }
    *range = (struct kept_range){.offset = offset, size};
    return *range_link(entry, offset, size) = range;
}

const char *snapshot_keep(struct snapshot *snapshot, struct snapshot_entry *entry, uint64_t offset,
                          size_t size, struct error *error)
{
    struct kept_range *range = *range_link(entry, offset, size);
    if (range)
        return range->bytes;
    range = range_add(snapshot, entry, offset, size, error);
    return range && file_read(&entry->file, range->bytes, offset, size, error) ? range->bytes
                                                                               : NULL;
}

bool snapshot_check_folder(const struct snapshot *snapshot, struct error *error)
{
    if (snapshot->arena->failed)
        return error_no_memory(error);
    for (const struct snapshot_entry *entry = snapshot->entries; entry; entry = entry->next) {
        const char *path = entry->file.path;
        if (!snapshot->is_inherited &&
            !file_stamps_check(path, entry->first_seen, file_stamp_at(path), error))
            return false;
    }
    return true;
}

bool snapshot_check_files(const struct snapshot *snapshot, struct error *error)
{
    for (const struct snapshot_entry *entry = snapshot->entries; entry; entry = entry->next) {
        if (entry->file.fd >= 0 && !file_check_unchanged(&entry->file, error))
            return false;
    }
    return true;
}

/* ---- For a child ---- */

/* An export is a sequence of records. After each come a name with its NUL, and `size` bytes. */
struct record {
    int64_t fd; /* -1 if the bytes are JSON; otherwise they are a kept range of that file */
    struct file_stamp stamp;
    uint64_t offset;
    uint64_t size;
};

static void record_write(struct buffer *out, const struct snapshot_entry *entry, uint64_t offset,
                         const char *bytes, size_t size)
{
    struct record record = {entry->file.fd, entry->file.stamp, offset, size};
    buffer_append(out, &record, sizeof record);
    buffer_append(out, entry->name, strlen(entry->name) + 1);
    buffer_append(out, bytes, size);
}

static void ranges_write(struct buffer *out, const struct snapshot_entry *entry,
                         const struct kept_range *range)
{
    if (!range)
        return;
    record_write(out, entry, range->offset, range->bytes, range->size);
    ranges_write(out, entry, range->children[0]);
    ranges_write(out, entry, range->children[1]);
}

static void entry_write(struct buffer *out, const struct snapshot_entry *entry)
{
    ranges_write(out, entry, entry->kept);
    if (!entry->json)
        return;
    struct buffer text = {.allocator = out->allocator};
    json_text_append(&text, entry->json, JSON_COMPACT);
    record_write(out, entry, 0, text.bytes, text.size);
    out->failed |= text.failed;
    buffer_free(&text);
}

bool snapshot_export(struct snapshot *snapshot, struct snapshot_export *exported,
                     struct error *error)
{
    struct arena *arena = snapshot->arena;
    struct buffer out = {.allocator = arena->allocator};
    struct buffer fds = {.allocator = arena->allocator};
    for (const struct snapshot_entry *entry = snapshot->entries; entry; entry = entry->next) {
        entry_write(&out, entry);
        if (entry->file.fd >= 0)
            buffer_append(&fds, &entry->file.fd, sizeof(int));
    }
    *exported =
        (struct snapshot_export){arena_copy(arena, out.bytes, out.size), out.size,
                                 arena_copy(arena, fds.bytes, fds.size), fds.size / sizeof(int)};
    bool is_whole = !out.failed && !fds.failed && !arena->failed;
    buffer_free(&out);
    buffer_free(&fds);
    return is_whole || error_no_memory(error);
}

static bool record_import(struct snapshot *snapshot, const struct record *record, const char *name,
                          const char *bytes, struct error *error)
{
    struct snapshot_entry *entry = entry_find(snapshot, name, error);
    if (!entry)
        return false;
    if (record->fd < 0) {
        entry->json = json_text_parse(bytes, record->size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
                                      &(json_error_t){0});
        return entry->json || error_no_memory(error);
    }
    entry->file.fd = (int)record->fd;
    entry->file.stamp = record->stamp;
    struct kept_range *range = range_add(snapshot, entry, record->offset, record->size, error);
    if (range)
        memcpy(range->bytes, bytes, record->size);
    return range;
}

bool snapshot_import(struct snapshot *snapshot, const char *bytes, size_t size, struct error *error)
{
    snapshot->is_inherited = true;
    for (const char *at = bytes, *end = bytes + size; at < end;) {
        struct record record;
        memcpy(&record, at, sizeof record);
        const char *name = at + sizeof record;
        const char *content = name + strlen(name) + 1;
        if (!record_import(snapshot, &record, name, content, error))
            return false;
        at = content + record.size;
    }
    return true;
}

bool snapshot_wrap_error(const struct snapshot *snapshot, const char *name, struct error *error)
{
    struct path path;
    return path_join(&path, snapshot->folder, name, error) && error_wrap(error, "%s", path.text);
}
