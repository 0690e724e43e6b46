/* One safetensors file: a little-endian u64 header size, a JSON header, then the tensors' data. */
#pragma once

#include "kernels/device.h"
#include "model/checkpoint/snapshot.h"

enum element {
    ELEMENT_FLOAT, /* of any dtype */
    ELEMENT_FP8,
    ELEMENT_INT32,
    ELEMENT_BYTE,
};

/* A tensor's shape as PyTorch has it: [experts, rows, columns, block], without those that are 0. A
 * scalar counts as a vector of one. */
struct extent {
    uint32_t rows;
    uint32_t columns;
    uint32_t block;
    uint32_t experts;
};

/* Where a tensor lies. Until model/checkpoint/reader.c reads a tensor, its `data` points at one of
 * these, and so do the `codes`, `scales` and `zeros` of a quantized one. */
struct stored_tensor {
    struct snapshot_entry *entry;
    uint64_t begin; /* in the file */
    uint64_t end;
    const char *name;
    /* If it is not NULL, a plain tensor is stored as this matrix, and the reader dequantizes it. */
    const struct quantized *quantized;
};

struct safetensors {
    struct snapshot_entry *entry;
    json_t *header;
    uint64_t data_offset;
    struct stored_tensor *tensors; /* one for each member of the header, in the file's order */
};

/* Reads the header, and checks that its tensors tile the data. A failure leaves nothing to
 * close. */
bool safetensors_open(struct safetensors *file, struct snapshot *snapshot, const char *name,
                      struct error *error);
/* Accepts a zeroed file. */
void safetensors_close(struct safetensors *file);

bool safetensors_has_shape(const struct safetensors *file, const char *name, struct extent extent);
/* The file must have the tensor. This checks its element type and shape, points `data` at its
 * stored_tensor, and sets the dtype of a float tensor. */
bool safetensors_get(const struct safetensors *file, const char *name, enum element element,
                     struct extent extent, struct tensor *tensor, struct error *error);
