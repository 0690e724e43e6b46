/* The bounds of one engine, fixed at open. Every ring, table and buffer is sized from them. */
#pragma once

#include "kernels/device.h"
#include "memory/cache_layout.h"

enum {
    /* The model's end tokens, the tokenizer's, and a request's stop tokens. */
    LIMITS_MAX_END_TOKENS = 32 + TROUPE_MAX_STOPS,
    LIMITS_MAX_BIASES = TROUPE_MAX_LOGIT_BIASES + LIMITS_MAX_END_TOKENS,
    /* Step buffers: those in flight, and as many again for the detokenizer to read. */
    LIMITS_STEP_BUFFERS = 2 * DEVICE_STEPS_IN_FLIGHT,
    LIMITS_MAX_BATCH = 4096,
    LIMITS_MAX_STEP_TOKENS = 65536,
};

/* Each limit is for one replica, except max_queue and replicas. */
struct limits {
    /* max_batch <= step_tokens, so every running sequence can decode in every step.
     * max_batch < max_samples, so a step always has a sample left for prompt logprobs.
     * A sequence of max_context fits in kv_blocks, so any sequence can end once it is alone. */
    struct device_limits device;
    /* These two are in the units of --kv-blocks: block_size tokens of all layers. One unit is
     * `device.caches.count` blocks of the pool, which each hold the layers of one cache. */
    uint32_t kv_blocks;
    uint32_t swap_blocks;
    uint32_t max_drafts;     /* of one sequence in one step */
    uint32_t step_cost_rows; /* a step's fixed cost, in batch tokens that take as long */
    uint32_t max_queue;
    uint32_t ranks;
    uint32_t replicas;
    bool prefix_cache;
    const char *context_remedy; /* a sentence on how to raise max_context */
};

static inline uint32_t limits_all_ranks(const struct limits *limits)
{
    return limits->ranks * limits->replicas;
}

static inline bool limits_block_size_is_valid(uint32_t size)
{
    return size >= 4 && size <= 256 && (size & (size - 1)) == 0;
}

static inline bool limits_caches_are_valid(const struct cache_set *caches)
{
    bool is_valid = caches->count > 0 && caches->count <= MAX_CACHES;
    for (uint32_t cache = 0; is_valid && cache < caches->count; cache++)
        is_valid = caches->windows[cache] > 0;
    return is_valid;
}

/* For limits that came over a link. */
static inline bool limits_are_valid(const struct device_limits *limits)
{
    return limits_block_size_is_valid(limits->block_size) &&
           limits_caches_are_valid(&limits->caches) && limits->max_batch > 0 &&
           limits->max_batch <= LIMITS_MAX_BATCH && limits->step_tokens >= limits->max_batch &&
           limits->step_tokens <= LIMITS_MAX_STEP_TOKENS &&
           limits->max_samples > limits->max_batch && limits->max_samples <= 2 * LIMITS_MAX_BATCH &&
           limits->max_biases <= limits->max_batch * LIMITS_MAX_BIASES;
}

static inline struct cache_layout limits_cache_layout(const struct device_limits *limits)
{
    _Static_assert((int)MAX_CACHES <= CACHE_LAYOUT_MAX_CACHES, "a layout holds any model's caches");
    struct cache_layout layout = {limits->block_size, .count = limits->caches.count};
    for (uint32_t cache = 0; cache < layout.count; cache++)
        layout.caches[cache].lookback = limits->caches.windows[cache] - 1;
    return layout;
}

/* The blocks that the device pool, and the swap pool, really have. */
static inline uint32_t limits_pool_blocks(const struct limits *limits)
{
    return limits->kv_blocks * limits->device.caches.count;
}

static inline uint32_t limits_swap_pool_blocks(const struct limits *limits)
{
    return limits->swap_blocks * limits->device.caches.count;
}

/* The entries in a block table of the longest context. */
static inline uint32_t limits_table_blocks(const struct limits *limits)
{
    return (limits->device.max_context + limits->device.block_size - 1) / limits->device.block_size;
}

/* A request's index in every table of max_queue entries. Ids are issued so that no two requests in
 * flight have the same index. */
static inline uint32_t limits_request_index(const struct limits *limits, troupe_id id)
{
    return (uint32_t)(id % limits->max_queue);
}
