/* Cuts a step's attention into tiles, on the host. The cut decides how the GPU shares the work, and
 * never changes the result. Nothing here calls CUDA. */
#pragma once

#include "kernels/cuda/step.h"
#include "kernels/device.h"

struct tile_scheduler {
    uint32_t group;      /* query heads for each KV head */
    uint32_t wave_tiles; /* as many as the GPU runs at once; 0 if attention takes no tiles */
    uint32_t max_partials;
    bool uses_wide_tiles; /* for prefill, where attention_wide.cu can run */
};

/* The tiles of one width. */
struct tile_list {
    uint32_t queries; /* the most in one tile */
    uint32_t count;
    struct step_tile *tiles;
};

/* One step's tiles and merges. If its arrays are NULL, they are only counted. */
struct tile_schedule {
    const struct tile_scheduler *scheduler;
    bool may_be_wide;
    struct tile_list narrow;
    struct tile_list wide;
    struct step_merge *merges;
    uint32_t merge_count;
    uint32_t partial_count;
};

/* `wave_blocks` is how many thread blocks of attention the GPU runs at once, or 0 for no tiles. */
void tile_scheduler_init(struct tile_scheduler *scheduler, const struct device_config *config,
                         uint32_t wave_blocks);
/* The most tiles that any plan needs. */
size_t tile_scheduler_max_tiles(const struct tile_scheduler *scheduler,
                                const struct device_limits *limits);
/* The schedule's counts must start at 0. */
void tile_schedule_fill(struct tile_schedule *schedule, const struct plan *plan);
