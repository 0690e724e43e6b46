/* Parses safetensors, trusting no number in the file. */
#include "model/checkpoint/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/byte_size.h"
#include "runtime/integer.h"
#include "runtime/json_text.h"

enum {
    PREFIX_BYTES = 8,
    START_BYTES = 32,                     /* enough to recognize a file of another kind */
    MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
    MAX_RANK = 8, /* more than any extent has. An error shows no more of a shape */
};

#define DOWNLOAD_AGAIN "Delete the file and download it again"
#define error_damaged(error, format, ...)                                                \
    error_set(error, TROUPE_CORRUPT, "the file is damaged: " format ". " DOWNLOAD_AGAIN, \
              __VA_ARGS__)

static uint64_t file_bytes(const struct safetensors *file)
{
    return file->entry->file.stamp.size;
}

static bool error_truncated(const struct safetensors *file, uint64_t needed_bytes,
                            struct error *error)
{
    return error_set(error, TROUPE_CORRUPT,
                     "the file is truncated: it has %" PRIu64
                     " bytes, and lacks at least %s. " DOWNLOAD_AGAIN,
                     file_bytes(file), byte_size(needed_bytes - file_bytes(file)).text);
}

static bool header_size_read(const struct safetensors *file, struct snapshot *snapshot,
                             uint64_t *header_size, struct error *error)
{
    static const char pointer[] = "version https://git-lfs";
    size_t size = MIN(file_bytes(file), START_BYTES);
    const char *start = snapshot_keep(snapshot, file->entry, 0, size, error);
    if (!start)
        return false;
    if (size >= strlen(pointer) && memcmp(start, pointer, strlen(pointer)) == 0)
        return error_set(error, TROUPE_CORRUPT,
                         "the file is a Git LFS pointer, not the weights. Install git-lfs and run "
                         "`git lfs pull` in its folder");
    if (size <= PREFIX_BYTES)
        return error_truncated(file, PREFIX_BYTES + strlen("{}"), error);

    memcpy(header_size, start, PREFIX_BYTES);
    *header_size = le64toh(*header_size);
    if (*header_size > MAX_HEADER_BYTES)
        return error_set(error, TROUPE_CORRUPT, "this is not a safetensors file. " DOWNLOAD_AGAIN);
    return *header_size <= file_bytes(file) - PREFIX_BYTES ||
           error_truncated(file, PREFIX_BYTES + *header_size, error);
}

static bool header_parse(struct safetensors *file, struct snapshot *snapshot, struct error *error)
{
    uint64_t header_size = 0;
    if (!header_size_read(file, snapshot, &header_size, error))
        return false;
    const char *text = snapshot_keep(snapshot, file->entry, PREFIX_BYTES, header_size, error);
    if (!text)
        return false;
    json_error_t syntax;
    file->header = json_text_parse(text, header_size, JSON_REJECT_DUPLICATES, &syntax);
    if (!file->header && json_error_code(&syntax) == json_error_out_of_memory)
        return error_no_memory(error);
    if (!json_is_object(file->header))
        return error_damaged(error, "its header is not a JSON object (%s)",
                             file->header ? "it is a list" : syntax.text);
    json_object_del(file->header, "__metadata__");
    file->data_offset = PREFIX_BYTES + header_size;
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

static struct stored_tensor entry_locate(const struct safetensors *file, const json_t *entry,
                                         const char *name)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return (struct stored_tensor){file->entry, file->data_offset + size_at(offsets, 0),
                                  file->data_offset + size_at(offsets, 1), .name = name};
}

static bool entry_is_well_formed(const json_t *entry)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return json_is_string(json_object_get(entry, "dtype")) &&
           is_list_of_sizes(json_object_get(entry, "shape")) && is_list_of_sizes(offsets) &&
           json_array_size(offsets) == 2 && size_at(offsets, 0) <= size_at(offsets, 1);
}

static int place_compare(const void *left, const void *right)
{
    const struct stored_tensor *a = left;
    const struct stored_tensor *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool tensors_list(struct safetensors *file, struct arena *arena, struct error *error)
{
    file->tensors = arena_new(arena, json_object_size(file->header), sizeof *file->tensors);
    if (!file->tensors)
        return error_no_memory(error);
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry)
    {
        if (!entry_is_well_formed(entry))
            return error_damaged(error, "%.200s has no valid dtype, shape and data_offsets", name);
        file->tensors[count++] = entry_locate(file, entry, name);
    }
    qsort(file->tensors, count, sizeof *file->tensors, place_compare);
    return true;
}

static bool tiling_check(const struct safetensors *file, struct error *error)
{
    uint64_t end = file->data_offset;
    for (size_t i = 0; i < json_object_size(file->header); i++) {
        if (file->tensors[i].begin != end)
            return error_damaged(error, "%.200s does not start where the tensor before it ends",
                                 file->tensors[i].name);
        end = file->tensors[i].end;
    }
    if (end > file_bytes(file))
        return error_truncated(file, end, error);
    if (end < file_bytes(file))
        return error_damaged(error, "it goes on for %s after its last tensor",
                             byte_size(file_bytes(file) - end).text);
    return true;
}

bool safetensors_open(struct safetensors *file, struct snapshot *snapshot, const char *name,
                      struct error *error)
{
    *file = (struct safetensors){.entry = snapshot_open(snapshot, name, error)};
    if (!file->entry)
        return false;
    if (header_parse(file, snapshot, error) && tensors_list(file, snapshot->arena, error) &&
        tiling_check(file, error))
        return true;
    error_prepend(error, "%s", file->entry->file.path);
    safetensors_close(file);
    return false;
}

void safetensors_close(struct safetensors *file)
{
    json_decref(file->header);
    *file = (struct safetensors){0};
}

static const struct stored_type {
    const char *name;
    enum element element;
    uint32_t bytes;
    enum dtype dtype;
} stored_types[] = {
    {"F32", ELEMENT_FLOAT, 4, DTYPE_FLOAT32},   {"F16", ELEMENT_FLOAT, 2, DTYPE_FLOAT16},
    {"BF16", ELEMENT_FLOAT, 2, DTYPE_BFLOAT16}, {"F8_E4M3", ELEMENT_FP8, .bytes = 1},
    {"I32", ELEMENT_INT32, .bytes = 4},         {"U8", ELEMENT_BYTE, .bytes = 1},
};

static const struct stored_type *type_find(const json_t *entry, const char *name,
                                           enum element element, struct error *error)
{
    static const char *const wanted[] = {
        [ELEMENT_FLOAT] = "bfloat16, float16 or float32",
        [ELEMENT_FP8] = "F8_E4M3",
        [ELEMENT_INT32] = "I32",
        [ELEMENT_BYTE] = "U8",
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

struct shape {
    size_t rank;
    uint64_t sizes[MAX_RANK];
};

static struct shape shape_of_extent(struct extent extent)
{
    struct shape shape = {0};
    if (extent.experts)
        shape.sizes[shape.rank++] = extent.experts;
    if (extent.rows)
        shape.sizes[shape.rank++] = extent.rows;
    shape.sizes[shape.rank++] = extent.columns;
    if (extent.block)
        shape.sizes[shape.rank++] = extent.block;
    return shape;
}

static struct shape shape_of_list(const json_t *list)
{
    struct shape shape = {.rank = MIN(json_array_size(list), MAX_RANK)};
    for (size_t i = 0; i < shape.rank; i++)
        shape.sizes[i] = size_at(list, i);
    return shape;
}

static bool shape_is(const json_t *list, struct extent extent)
{
    struct shape stored = shape_of_list(list);
    struct shape wanted = shape_of_extent(extent);
    if (!extent.rows && stored.rank + 1 == wanted.rank)
        stored.sizes[stored.rank++] = 1;
    return stored.rank == wanted.rank &&
           memcmp(stored.sizes, wanted.sizes, sizeof stored.sizes) == 0;
}

bool safetensors_has_shape(const struct safetensors *file, const char *name, struct extent extent)
{
    const json_t *entry = json_object_get(file->header, name);
    return entry && shape_is(json_object_get(entry, "shape"), extent);
}

struct shape_text {
    char text[MAX_RANK * sizeof ", 18446744073709551615"];
};

static struct shape_text shape_print(struct shape shape)
{
    struct shape_text printed = {""};
    for (size_t i = 0, size = 0; i < shape.rank; i++)
        size += snprintf(printed.text + size, sizeof printed.text - size, "%s%" PRIu64,
                         i ? ", " : "", shape.sizes[i]);
    return printed;
}

static bool shape_check(const json_t *list, struct extent extent, const char *name,
                        struct error *error)
{
    return shape_is(list, extent) ||
           error_set(error, TROUPE_CORRUPT,
                     "%s has the shape [%s], but config.json implies [%s]. Take both files from "
                     "the same model",
                     name, shape_print(shape_of_list(list)).text,
                     shape_print(shape_of_extent(extent)).text);
}

bool safetensors_get(const struct safetensors *file, const char *name, enum element element,
                     struct extent extent, struct tensor *tensor, struct error *error)
{
    const json_t *entry = json_object_get(file->header, name);
    const struct stored_type *type = type_find(entry, name, element, error);
    if (!type || !shape_check(json_object_get(entry, "shape"), extent, name, error))
        return false;

    struct stored_tensor place = entry_locate(file, entry, name);
    uint64_t bytes = (uint64_t)MAX(extent.experts, 1) * MAX(extent.rows, 1) * extent.columns *
                     MAX(extent.block, 1) * type->bytes;
    if (place.end - place.begin != bytes)
        return error_damaged(error, "%s has %" PRIu64 " bytes, but its shape needs %" PRIu64, name,
                             place.end - place.begin, bytes);
    tensor->dtype = type->dtype;
    tensor->data =
        bsearch(&place, file->tensors, json_object_size(file->header), sizeof place, place_compare);
    return true;
}
