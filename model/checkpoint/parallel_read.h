/* Reads part of a file on several threads, and hashes it on the way. */
#pragma once

#include "runtime/file.h"

/* Runs of equal length, evenly spaced in the file and evenly spaced in memory. */
struct strided_read {
    const struct file *file;
    uint64_t offset;
    uint64_t stride_bytes;
    char *target;
    size_t target_stride_bytes;
    size_t run_bytes;
    size_t runs;
};

/* Folds the bytes into `hash`. The result does not depend on the number of threads. */
bool parallel_read(struct strided_read read, uint32_t threads, uint64_t *hash, struct error *error);
