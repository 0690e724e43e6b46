/* How a device's memory is shared out: weights and workspace first, and the rest to the KV pool. */
#pragma once

#include "runtime/error.h"

struct budget {
    const char *device; /* its name, for messages */
    bool is_cpu;        /* the host program lives in this memory too */
    double fraction;    /* 0 for the default */
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint64_t used_bytes; /* by this engine */
};

struct pool_request {
    uint64_t block_bytes;
    uint64_t blocks;         /* as asked for; 0 to size the pool from the budget */
    uint32_t context_blocks; /* for one sequence of the longest context */
    uint32_t max_batch;
};

/* Call this before loading. `rounded_bytes` is what the weights would take with --quantize fp8. */
bool budget_check_weights(const struct budget *budget, uint64_t weight_bytes,
                          uint64_t rounded_bytes, struct error *error);
/* Call this after loading the weights. */
bool budget_size_pool(const struct budget *budget, const struct pool_request *request,
                      uint32_t *blocks, struct error *error);
