/* Lays a plan out as step.h describes, in one buffer that is then copied to the GPU. Nothing here
 * calls CUDA. */
#pragma once

#include "kernels/cuda/attention/tile_scheduler.h"

struct step_builder {
    struct device_limits limits;
    struct tile_scheduler kinds[MAX_CACHES]; /* of attention layers */
    uint32_t kind_count;
    uint32_t cache_count;
};

/* `multiprocessors` is 0 if attention may not use tensor cores. */
void step_builder_init(struct step_builder *builder, const struct device_config *config,
                       uint32_t multiprocessors);
/* The index of the layer's kind, in `kinds` and in a step's `attention`. */
uint32_t step_builder_kind(const struct step_builder *builder, const struct kv_layer *layer);
/* The size of the buffer that holds the largest plan. */
size_t step_builder_max_bytes(const struct step_builder *builder);

/* Fills `host`, and sets `step` to the addresses that its arrays will have once copied to `device`.
 * If `graph_rows` is 0, the step has the plan's own size. Returns how many bytes to copy, not
 * counting the later tables. */
size_t step_builder_write(const struct step_builder *builder, const struct plan *plan,
                          uint32_t graph_rows, char *host, const char *device, struct step *step);

/* The block tables of every cache but the first. They lie at fixed places at the end of the buffer,
 * so a graph's kernels know their addresses. */
struct later_tables {
    size_t offset;
    size_t stride; /* in bytes, from one cache's tables to the next's */
    uint32_t count;
};

struct later_tables step_builder_later_tables(const struct step_builder *builder);
