/* One safetensors file: a little-endian u64 header size, a JSON header, then the tensors' data. */
#pragma once

#include <jansson.h>

#include "kernels/device.h"
#include "runtime/file.h"

enum element {
    ELEMENT_FLOAT, /* of any dtype */
    ELEMENT_FP8,
    ELEMENT_INT32,
};

/* A tensor's shape as PyTorch has it: a vector has no rows. A scalar counts as a vector of one. */
struct extent {
    uint32_t rows;
    uint32_t columns;
};

struct safetensors {
    struct file_map map;
    json_t *header;
    const char *data; /* every entry of the header lies within its data_size bytes */
    uint64_t data_size;
};

/* Maps the file, and checks that its tensors tile its data. Leaves nothing to close on failure. */
bool safetensors_open(struct safetensors *file, const char *folder, const char *name,
                      const troupe_allocator *allocator, struct error *error);
/* Accepts a zeroed file. */
void safetensors_close(struct safetensors *file);

bool safetensors_has(const struct safetensors *file, const char *name);
bool safetensors_has_shape(const struct safetensors *file, const char *name, struct extent extent);
/* Sets the data of a tensor that the file has, if it is of these elements in this shape, and the
 * dtype if they have one. */
bool safetensors_get(const struct safetensors *file, const char *name, enum element element,
                     struct extent extent, struct tensor *tensor, struct error *error);
