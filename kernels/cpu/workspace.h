/* Large blocks with one lifetime. Unlike an arena's blocks, they are not zeroed, so they cost
 * nothing until touched. Failure is remembered, so a constructor can allocate everything and check
 * once. */
#pragma once

#include <troupe.h>

#include "kernels/cpu/simd/simd.h"

struct workspace {
    const troupe_allocator *allocator; /* the only field to set before use */
    struct workspace_block *blocks;
    uint64_t bytes; /* requested so far, including requests that failed */
    bool failed;
};

/* The block starts on a cache line. Returns NULL on failure. */
void *workspace_new(struct workspace *workspace, size_t count, size_t size);
/* The stride is in floats. Each row starts on a cache line and is a whole number of vectors. */
size_t workspace_row_stride(size_t width);
struct rows workspace_rows(struct workspace *workspace, size_t count, size_t width);
void workspace_free(struct workspace *workspace);
