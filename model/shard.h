/* Tensor parallelism: rewrites a program as one rank's shard of it. */
#pragma once

#include "kernels/program.h"
#include "kernels/range.h"

struct head_shard {
    struct range query;
    struct range kv;
};

/* Devices require that each of a rank's KV heads has equally many query heads. So with few ranks,
 * each rank takes whole KV heads. With more ranks than KV heads, several ranks hold the same KV
 * head and divide its query heads. */
struct head_shard shard_heads(struct heads heads, uint32_t rank, uint32_t ranks);

/* Fails if some rank would get nothing. */
bool shard_check(const struct program *whole, uint32_t ranks, struct error *error);
/* The caches that every rank's shard has. */
bool shard_caches(struct cache_set *caches, const struct program *whole, uint32_t ranks,
                  struct error *error);
/* `shard` lives in the arena, and refers to `whole`. A lone rank's shard has no collectives. */
bool shard_make(struct program *shard, const struct program *whole, uint32_t rank, uint32_t ranks,
                struct arena *arena, struct error *error);
