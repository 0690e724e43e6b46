/* Launchers of the kernels that only move data. */
#pragma once

#include "kernels/cuda/stream.h"
#include "kernels/program/block_layout.h"

EXTERN_C_BEGIN

/* Converts `count` elements of a tensor, from element `first`, into a padded matrix. */
struct conversion {
    const void *source; /* starts at element `first`; NULL for a random tensor */
    void *target;
    enum dtype source_dtype;
    enum dtype target_dtype;
    uint64_t first;
    uint32_t count;
    uint32_t columns;
    uint32_t width;
    uint64_t seed;
    float center;
    float spread;
    /* These two locate a random shard, like `stride` and `first` in struct tensor. */
    uint32_t stride;
    uint64_t origin;
};

struct kv_pool {
    struct block_layout layout; /* with a layer as the unit */
    char *blocks;               /* [plane][block] */
    char *swap;                 /* [swap block][plane], in pinned host memory */
    uint64_t plane_bytes;
    uint64_t block_bytes; /* in one plane */
};

/* Reads `bytes`, a multiple of 16, and does as little else as it can. */
void read_launch(const struct stream *stream, void *memory, uint64_t bytes);
void conversion_launch(const struct stream *stream, struct conversion conversion);
/* Fills `count` random numbers, uniform between -spread and spread. */
void random_launch(const struct stream *stream, void *target, uint32_t count, float spread);
void swap_launch(const struct stream *stream, struct kv_pool pool, const struct plan_copy *copies,
                 uint32_t count);

EXTERN_C_END
