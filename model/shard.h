/* Tensor parallelism: which part of each weight a rank holds. */
#pragma once

#include "kernels/range.h"
#include "model/model.h"

struct shard {
    struct range heads;
    struct range kv_heads;
    struct range mlp;
    struct range tokens;
};

bool shard_check(const struct device_shape *shape, uint32_t ranks, struct error *error);
/* Each rank's query heads fall evenly on its KV heads, as devices require. So with few ranks each
 * takes whole KV heads, and with many, several hold the same one and share out its query heads. */
struct shard shard_of(const struct device_shape *shape, uint32_t rank, uint32_t ranks);
/* Narrows a list of weights, and their shape, to a shard. */
void shard_apply(struct shard shard, struct weight_source *sources, struct device_shape *shape);
