/* Loops over a program's KV layers. */
#include "engine/check/heads.h"

#include "model/shard.h"
#include "runtime/integer.h"

struct heads_range heads_range(const struct program *program)
{
    struct heads least = program->kv_layers[0].heads;
    struct heads most = least;
    for (uint32_t i = 1; i < program->kv_layer_count; i++) {
        struct heads own = program->kv_layers[i].heads;
        least = (struct heads){MIN(least.query, own.query), MIN(least.kv, own.kv),
                               MIN(least.size, own.size)};
        most = (struct heads){MAX(most.query, own.query), MAX(most.kv, own.kv),
                              MAX(most.size, own.size)};
    }
    return (struct heads_range){least, most};
}

static struct heads_spread layer_spread(struct heads heads, uint32_t ranks)
{
    struct heads_spread spread = {.least = UINT32_MAX};
    for (uint32_t rank = 0; rank < ranks; rank++) {
        uint32_t count = shard_heads(heads, rank, ranks).query.count;
        spread.least = MIN(spread.least, count);
        spread.most = MAX(spread.most, count);
    }
    return spread;
}

struct heads_spread heads_spread(const struct program *whole, uint32_t ranks)
{
    struct heads_spread widest = layer_spread(whole->kv_layers[0].heads, ranks);
    for (uint32_t i = 1; i < whole->kv_layer_count; i++) {
        struct heads_spread spread = layer_spread(whole->kv_layers[i].heads, ranks);
        if (spread.most - spread.least > widest.most - widest.least)
            widest = spread;
    }
    return widest;
}
