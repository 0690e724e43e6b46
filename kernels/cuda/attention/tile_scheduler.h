/* Cuts a step's attention into tiles, on the host. The cut decides how the GPU shares the work, and
 * never changes the result. Nothing here calls CUDA. */
#pragma once

#include "kernels/cuda/step.h"
#include "kernels/device.h"

/* It serves the layers that have these heads and this window. */
struct tile_scheduler {
    struct heads heads;
    uint32_t window;
    uint32_t narrow_queries; /* the most in one tile */
    uint32_t wide_queries;   /* the same for prefill; 0 if no kernel takes wide tiles */
    uint32_t wave_tiles;     /* as many as the GPU runs at once; 0 if attention takes no tiles */
    uint32_t max_partials;   /* 0 if no span is ever split */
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
    struct tile_list narrow;
    struct tile_list wide;
    struct step_merge *merges;
    uint32_t merge_count;
    uint32_t partial_count;
};

/* `multiprocessors` is 0 without tensor cores. The scheduler starts with no wide tiles. */
void tile_scheduler_init(struct tile_scheduler *scheduler, const struct kv_layer *layer,
                         const struct device_limits *limits, uint32_t multiprocessors);
/* The most tiles that any plan needs. */
size_t tile_scheduler_max_tiles(const struct tile_scheduler *scheduler,
                                const struct device_limits *limits);
/* The most merges that a plan of up to `rows` tokens needs. */
uint32_t tile_scheduler_max_merges(const struct tile_scheduler *scheduler, uint32_t rows);

/* An empty schedule, with no arrays. */
struct tile_schedule tile_schedule_of(const struct tile_scheduler *scheduler, bool may_be_wide);
/* The schedule's counts must start at 0. */
void tile_schedule_fill(struct tile_schedule *schedule, const struct plan *plan);
