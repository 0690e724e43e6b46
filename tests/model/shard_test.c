/* Slices cover a model exactly once, in a form that every device takes. */
#include <criterion/criterion.h>

#include "model/shard.h"

TestSuite(shard, .timeout = 60);

static void range_follows(struct range range, uint32_t *next)
{
    cr_assert(range.first == *next && range.count > 0);
    *next += range.count;
}

static void shards_check(const struct device_shape *shape, uint32_t ranks)
{
    uint32_t group = shape->heads / shape->kv_heads;
    uint32_t heads = 0;
    uint32_t mlp = 0;
    uint32_t tokens = 0;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct shard shard = shard_of(shape, rank, ranks);
        range_follows(shard.heads, &heads);
        range_follows(shard.mlp, &mlp);
        range_follows(shard.tokens, &tokens);
        cr_assert(shard.kv_heads.count > 0 && shard.heads.count % shard.kv_heads.count == 0);
        /* The KV head that a device pairs with a query head is the model's. */
        uint32_t own_group = shard.heads.count / shard.kv_heads.count;
        for (uint32_t i = 0; i < shard.heads.count; i++)
            cr_assert_eq(shard.kv_heads.first + i / own_group, (shard.heads.first + i) / group,
                         "%u and %u heads on %u ranks", shape->heads, shape->kv_heads, ranks);
    }
    cr_assert(heads == shape->heads && mlp == shape->mlp && tokens == shape->vocabulary);
}

Test(shard, every_rank_count_up_to_the_heads_covers_the_model_once)
{
    for (uint32_t kv_heads = 1; kv_heads <= 9; kv_heads++) {
        for (uint32_t group = 1; group <= 7; group++) {
            struct device_shape shape = {
                .heads = kv_heads * group, .kv_heads = kv_heads, .mlp = 173, .vocabulary = 32001};
            struct error error;
            for (uint32_t ranks = 1; ranks <= shape.heads; ranks++) {
                cr_assert(shard_check(&shape, ranks, &error));
                shards_check(&shape, ranks);
            }
            cr_assert_not(shard_check(&shape, shape.heads + 1, &error));
        }
    }
}

Test(shard, kv_heads_are_replicated_only_when_there_are_more_ranks)
{
    struct device_shape qwen = {.heads = 28, .kv_heads = 4, .mlp = 18944, .vocabulary = 152064};
    static const uint32_t of_three[] = {7, 7, 14};
    for (uint32_t rank = 0; rank < 3; rank++)
        cr_expect_eq(shard_of(&qwen, rank, 3).heads.count, of_three[rank]);
    for (uint32_t rank = 0; rank < 8; rank++) {
        struct shard shard = shard_of(&qwen, rank, 8);
        cr_expect(shard.heads.count == 3 + rank % 2 && shard.kv_heads.first == rank / 2);
    }
}
