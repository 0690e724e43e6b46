/* The input is a file. Any tensor that it yields lies inside it. */
#include "model/checkpoint/safetensors.h"
#include "tests/fuzz/fuzz.h"

static void tensor_try(const struct safetensors *file, const char *name, const json_t *shape)
{
    size_t rank = json_array_size(shape);
    struct extent extent = {
        .rows = rank == 2 ? (uint32_t)json_integer_value(json_array_get(shape, 0)) : 0,
        .columns = (uint32_t)json_integer_value(json_array_get(shape, rank - 1)),
    };
    struct tensor tensor = {0};
    struct error error;
    if (!json_object_get(file->header, name) ||
        !safetensors_get(file, name, ELEMENT_FLOAT, extent, &tensor, &error))
        return;
    const struct stored_tensor *stored = tensor.data;
    uint64_t count = (uint64_t)(extent.rows ? extent.rows : 1) * extent.columns;
    REQUIRE(stored->begin <= stored->end && stored->end <= file->entry->file.stamp.size);
    REQUIRE(count == (stored->end - stored->begin) / dtype_bytes(tensor.dtype));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    folder_write(fuzz_folder(), "fuzzed", data, size);
    struct arena arena = {.allocator = &allocator_system};
    struct snapshot snapshot;
    struct safetensors file;
    struct error error;
    REQUIRE(snapshot_init(&snapshot, fuzz_folder()->text, &arena, &error));
    if (safetensors_open(&file, &snapshot, "fuzzed", &error)) {
        const char *name;
        json_t *entry;
        json_object_foreach(file.header, name, entry)
        {
            tensor_try(&file, name, json_object_get(entry, "shape"));
        }
        safetensors_close(&file);
    }
    snapshot_close(&snapshot);
    arena_free(&arena);
    return 0;
}
