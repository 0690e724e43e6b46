/* Parses safetensors, trusting no number in the file. */
#include "model/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"
#include "runtime/json_text.h"

enum {
    PREFIX_BYTES = 8,
    MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
};

#define DOWNLOAD_AGAIN "Delete the file and download it again"
#define error_damaged(error, format, ...)                                                \
    error_set(error, TROUPE_CORRUPT, "the file is damaged: " format ". " DOWNLOAD_AGAIN, \
              __VA_ARGS__)

/* Where a tensor lies in the data. */
struct range {
    uint64_t begin;
    uint64_t end;
    const char *name;
};

static bool starts_with(const struct file_map *map, const char *text)
{
    return map->size >= strlen(text) && memcmp(map->bytes, text, strlen(text)) == 0;
}

static bool error_truncated(const struct file_map *map, uint64_t needed_bytes, struct error *error)
{
    return error_set(
        error, TROUPE_CORRUPT,
        "the file is truncated: it has %zu bytes, and lacks at least %s. " DOWNLOAD_AGAIN,
        map->size, byte_size(needed_bytes - map->size).text);
}

static bool header_parse(struct safetensors *file, struct error *error)
{
    const struct file_map *map = &file->map;
    if (starts_with(map, "version https://git-lfs"))
        return error_set(error, TROUPE_CORRUPT,
                         "the file is a Git LFS pointer, not the weights. Install git-lfs and run "
                         "`git lfs pull` in its folder");
    if (map->size <= PREFIX_BYTES)
        return error_truncated(map, PREFIX_BYTES + strlen("{}"), error);

    uint64_t header_size = 0;
    memcpy(&header_size, map->bytes, PREFIX_BYTES);
    header_size = le64toh(header_size);
    if (header_size > MAX_HEADER_BYTES)
        return error_set(error, TROUPE_CORRUPT, "this is not a safetensors file. " DOWNLOAD_AGAIN);
    if (header_size > map->size - PREFIX_BYTES)
        return error_truncated(map, PREFIX_BYTES + header_size, error);

    json_error_t syntax;
    file->header =
        json_text_parse(map->bytes + PREFIX_BYTES, header_size, JSON_REJECT_DUPLICATES, &syntax);
    if (!file->header && json_error_code(&syntax) == json_error_out_of_memory)
        return error_no_memory(error);
    if (!json_is_object(file->header))
        return error_damaged(error, "its header is not a JSON object (%s)",
                             file->header ? "it is a list" : syntax.text);
    json_object_del(file->header, "__metadata__");
    file->data = map->bytes + PREFIX_BYTES + header_size;
    file->data_size = map->size - PREFIX_BYTES - header_size;
    return true;
}

static bool is_list_of_sizes(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(list);
}

static uint64_t size_at(const json_t *list, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

static struct range entry_range(const json_t *entry, const char *name)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return (struct range){size_at(offsets, 0), size_at(offsets, 1), name};
}

static bool entry_is_well_formed(const json_t *entry)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return json_is_string(json_object_get(entry, "dtype")) &&
           is_list_of_sizes(json_object_get(entry, "shape")) && is_list_of_sizes(offsets) &&
           json_array_size(offsets) == 2 && size_at(offsets, 0) <= size_at(offsets, 1);
}

static int range_compare(const void *left, const void *right)
{
    const struct range *a = left;
    const struct range *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* `ranges` has room for every entry. */
static bool tiling_check(const struct safetensors *file, struct range *ranges, struct error *error)
{
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry)
    {
        if (!entry_is_well_formed(entry))
            return error_damaged(error, "%.200s has no valid dtype, shape and data_offsets", name);
        ranges[count++] = entry_range(entry, name);
    }
    qsort(ranges, count, sizeof *ranges, range_compare);

    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].begin != end)
            return error_damaged(error, "%.200s does not start where the tensor before it ends",
                                 ranges[i].name);
        end = ranges[i].end;
    }
    if (end > file->data_size)
        return error_truncated(&file->map, file->map.size - file->data_size + end, error);
    if (end < file->data_size)
        return error_damaged(error, "it goes on for %s after its last tensor",
                             byte_size(file->data_size - end).text);
    return true;
}

static bool entries_check(const struct safetensors *file, const troupe_allocator *allocator,
                          struct error *error)
{
    struct range *ranges = allocator_new(allocator, json_object_size(file->header), sizeof *ranges);
    if (!ranges)
        return error_no_memory(error);
    bool is_tiled = tiling_check(file, ranges, error);
    allocator_free(allocator, ranges);
    return is_tiled;
}

bool safetensors_open(struct safetensors *file, const char *folder, const char *name,
                      const troupe_allocator *allocator, struct error *error)
{
    *file = (struct safetensors){0};
    struct path path;
    if (!path_join(&path, folder, name, error) || !file_map_open(&file->map, folder, name, error))
        return false;
    if (header_parse(file, error) && entries_check(file, allocator, error))
        return true;
    safetensors_close(file);
    return error_wrap(error, "%s", path.text);
}

void safetensors_close(struct safetensors *file)
{
    json_decref(file->header);
    file_map_close(&file->map);
    *file = (struct safetensors){0};
}

bool safetensors_has(const struct safetensors *file, const char *name)
{
    return json_object_get(file->header, name) != NULL;
}

static const struct stored_type {
    const char *name;
    enum element element;
    uint32_t bytes;
    enum dtype dtype;
} stored_types[] = {
    {"F32", ELEMENT_FLOAT, 4, DTYPE_FLOAT32},   {"F16", ELEMENT_FLOAT, 2, DTYPE_FLOAT16},
    {"BF16", ELEMENT_FLOAT, 2, DTYPE_BFLOAT16}, {"F8_E4M3", ELEMENT_FP8, .bytes = 1},
    {"I32", ELEMENT_INT32, .bytes = 4},
};

static const struct stored_type *type_find(const json_t *entry, const char *name,
                                           enum element element, struct error *error)
{
    static const char *const wanted[] = {
        [ELEMENT_FLOAT] = "bfloat16, float16 or float32",
        [ELEMENT_FP8] = "F8_E4M3",
        [ELEMENT_INT32] = "I32",
    };
    const char *stored = json_string_value(json_object_get(entry, "dtype"));
    for (size_t i = 0; i < COUNT_OF(stored_types); i++)
        if (stored_types[i].element == element && strcmp(stored, stored_types[i].name) == 0)
            return &stored_types[i];
    error_format(error, TROUPE_UNSUPPORTED, NULL,
                 "%s is stored as %.40s, which is not supported. Use a release of the model that "
                 "has it in %s",
                 name, stored, wanted[element]);
    return NULL;
}

static bool shape_is(const json_t *shape, struct extent extent)
{
    size_t rank = json_array_size(shape);
    if (extent.rows)
        return rank == 2 && size_at(shape, 0) == extent.rows && size_at(shape, 1) == extent.columns;
    return rank <= 1 && (rank ? size_at(shape, 0) : 1) == extent.columns;
}

bool safetensors_has_shape(const struct safetensors *file, const char *name, struct extent extent)
{
    const json_t *entry = json_object_get(file->header, name);
    return entry && shape_is(json_object_get(entry, "shape"), extent);
}

static bool shape_check(const json_t *shape, struct extent extent, const char *name,
                        struct error *error)
{
    if (shape_is(shape, extent))
        return true;

    size_t rank = json_array_size(shape);
    char stored[128] = "";
    for (size_t i = 0, size = 0; i < rank && size < sizeof stored; i++)
        size += snprintf(stored + size, sizeof stored - size, "%s%" PRIu64, i ? ", " : "",
                         size_at(shape, i));
    char rows[16] = "";
    if (extent.rows)
        snprintf(rows, sizeof rows, "%u, ", extent.rows);
    return error_set(error, TROUPE_CORRUPT,
                     "%s has the shape [%s], but config.json implies [%s%u]. Take both files from "
                     "the same model",
                     name, stored, rows, extent.columns);
}

bool safetensors_get(const struct safetensors *file, const char *name, enum element element,
                     struct extent extent, struct tensor *tensor, struct error *error)
{
    const json_t *entry = json_object_get(file->header, name);
    const struct stored_type *type = type_find(entry, name, element, error);
    if (!type || !shape_check(json_object_get(entry, "shape"), extent, name, error))
        return false;

    struct range range = entry_range(entry, name);
    uint64_t bytes = (uint64_t)MAX(extent.rows, 1) * extent.columns * type->bytes;
    if (range.end - range.begin != bytes)
        return error_damaged(error, "%s has %" PRIu64 " bytes, but its shape needs %" PRIu64, name,
                             range.end - range.begin, bytes);
    tensor->dtype = type->dtype;
    tensor->data = file->data + range.begin;
    return true;
}
