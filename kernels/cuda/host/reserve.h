/* The sizes that this back end sets aside. It needs no CUDA, so that a plan can be made from the
 * same figures for a GPU that is not here. */
#pragma once

#include "kernels/cuda/host/bucket.h"
#include "kernels/cuda/step.h"
#include "kernels/device.h"

enum {
    MAX_PARTIALS = 2048,  /* a million keys; rows beyond that are not split */
    GRAPH_MAX_ROWS = 512, /* beyond this, launching costs little beside the work */
    GRAPH_LAYER_BYTES = 128 << 10,
    DRIVER_SLACK_BYTES = 128 << 20, /* code that loads on first use, and kernels' stacks */
    UPLOAD_MAX_BYTES = 64 << 20,
    WHOLE_SUM_VALUES = 1 << 19, /* over all ranks; a larger sum goes in slices */
};

/* Any plan this small replays a graph, whether it decodes or not. */
static inline uint32_t graph_max_rows(const struct device_limits *limits)
{
    return MIN(MIN(bucket_end(limits->max_batch), limits->step_tokens), GRAPH_MAX_ROWS);
}

static inline uint32_t graphs_needed(const struct device_limits *limits)
{
    return bucket_index(graph_max_rows(limits)) + 1;
}

/* What the driver will take, with so many graphs yet to be recorded. */
static inline uint64_t driver_reserve_bytes(uint64_t graphs, uint32_t layers)
{
    return DRIVER_SLACK_BYTES + graphs * layers * GRAPH_LAYER_BYTES;
}

static inline uint64_t kv_token_bytes(const struct device_shape *shape, enum dtype dtype,
                                      bool is_fp8)
{
    uint64_t head =
        is_fp8 ? shape->head_size + sizeof(float) : shape->head_size * dtype_bytes(dtype);
    return 2 * head * shape->kv_heads * shape->layers;
}

static inline uint64_t upload_buffer_bytes(uint64_t hidden, uint64_t mlp)
{
    return MIN(hidden * mlp * sizeof(float), UPLOAD_MAX_BYTES);
}

/* Of the widest rank's share of a row of logits. */
static inline uint64_t logit_part_width(uint32_t vocabulary, uint32_t ranks)
{
    return round_up(divide_up(vocabulary, ranks), WIDTH_MULTIPLE);
}

/* Room for the ranks' parts of any sum, whole or in slices, or of the logits. */
static inline uint64_t parts_bytes(const struct device_shape *shape,
                                   const struct device_limits *limits, uint64_t ranks)
{
    uint64_t sum = limits->step_tokens * round_up(shape->hidden, WIDTH_MULTIPLE);
    uint64_t whole = MIN(ranks * sum, WHOLE_SUM_VALUES);
    uint64_t sliced = 2 * (sum + ranks * WIDTH_MULTIPLE);
    uint64_t logits = ranks * limits->max_samples * logit_part_width(shape->vocabulary, ranks);
    return ranks > 1 ? MAX(MAX(whole, sliced), logits) * sizeof(float) : 0;
}
