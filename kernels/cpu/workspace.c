/* A list of aligned allocations. */
#include "kernels/cpu/workspace.h"

#include "runtime/allocator.h"
#include "runtime/integer.h"

struct workspace_block {
    struct workspace_block *next;
    _Alignas(CACHE_LINE_BYTES) char bytes[];
};

void *workspace_new(struct workspace *workspace, size_t count, size_t size)
{
    struct workspace_block *block = NULL;
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes <= PTRDIFF_MAX) {
        workspace->bytes += bytes;
        block = allocator_new_aligned(workspace->allocator, sizeof *block + bytes, 1);
    }
    if (!block) {
        workspace->failed = true;
        return NULL;
    }
    block->next = workspace->blocks;
    workspace->blocks = block;
    return block->bytes;
}

/* An odd number of lines from row to row spreads a tile's rows over the cache's sets. */
size_t workspace_row_stride(size_t width)
{
    size_t lines = divide_up(width * sizeof(float), CACHE_LINE_BYTES) | 1;
    return lines * CACHE_LINE_BYTES / sizeof(float);
}

struct rows workspace_rows(struct workspace *workspace, size_t count, size_t width)
{
    size_t stride = workspace_row_stride(width);
    return (struct rows){workspace_new(workspace, count, stride * sizeof(float)), stride};
}

void workspace_free(struct workspace *workspace)
{
    while (workspace->blocks) {
        struct workspace_block *block = workspace->blocks;
        workspace->blocks = block->next;
        allocator_free_aligned(workspace->allocator, block);
    }
}
