/* A projection out of the residual stream is cut by its outputs, and one back into it by its
 * inputs, so that a layer needs two sums over the ranks and nothing else. */
#include "model/shard.h"

#include "model/weights.h"
#include "runtime/integer.h"

bool shard_check(const struct device_shape *shape, uint32_t ranks, struct error *error)
{
    uint32_t most = MIN(shape->heads, MIN(shape->mlp, shape->vocabulary));
    return ranks <= most ||
           error_invalid(error, "tensor_parallel",
                         "this model has %u attention heads, so it can be spread over %u ranks at "
                         "most, and not %u. Use fewer",
                         shape->heads, most, ranks);
}

static struct range range_scale(struct range range, uint32_t factor)
{
    return (struct range){range.first * factor, range.count * factor};
}

struct shard shard_of(const struct device_shape *shape, uint32_t rank, uint32_t ranks)
{
    uint32_t group = shape->heads / shape->kv_heads;
    struct shard shard = {
        .mlp = range_part(shape->mlp, rank, ranks),
        .tokens = range_part(shape->vocabulary, rank, ranks),
    };
    if (ranks <= shape->kv_heads) {
        shard.kv_heads = range_part(shape->kv_heads, rank, ranks);
        shard.heads = range_scale(shard.kv_heads, group);
        return shard;
    }
    struct range holders;
    for (shard.kv_heads.count = 1;; shard.kv_heads.first++) {
        holders = range_part(ranks, shard.kv_heads.first, shape->kv_heads);
        if (rank < holders.first + holders.count)
            break;
    }
    shard.heads = range_part(group, rank - holders.first, holders.count);
    shard.heads.first += shard.kv_heads.first * group;
    return shard;
}

static void columns_keep(struct tensor *tensor, struct range range)
{
    tensor->stride = tensor_stride(tensor);
    tensor->columns = range.count;
    tensor->first += range.first;
}

static void outputs_keep(struct weight_source *source, uint32_t part, struct range range)
{
    if (part >= source->part_count)
        return;
    struct tensor *matrix = &source->parts[part];
    matrix->rows = range.count;
    matrix->first += (uint64_t)range.first * matrix->columns;
    if (source->has_bias)
        columns_keep(&source->biases[part], range);
}

/* The bias must enter the sum once, so it stays with the first inputs. */
static void inputs_keep(struct weight_source *source, struct range range)
{
    columns_keep(&source->parts[0], range);
    source->has_bias &= range.first == 0;
}

void shard_apply(struct shard shard, struct weight_source *sources, struct device_shape *shape)
{
    struct range queries = range_scale(shard.heads, shape->head_size);
    struct range keys = range_scale(shard.kv_heads, shape->head_size);
    outputs_keep(&sources[MODEL_EMBEDDING], 0, shard.tokens);
    outputs_keep(&sources[MODEL_HEAD], 0, shard.tokens);
    for (uint32_t i = 0; i < shape->layers; i++) {
        struct weight_source *layer = &sources[weights_of_layer(i)];
        outputs_keep(&layer[LAYER_QKV], 0, queries);
        outputs_keep(&layer[LAYER_QKV], 1, keys);
        outputs_keep(&layer[LAYER_QKV], 2, keys);
        inputs_keep(&layer[LAYER_OUTPUT], queries);
        outputs_keep(&layer[LAYER_GATE_UP], 0, shard.mlp);
        outputs_keep(&layer[LAYER_GATE_UP], 1, shard.mlp);
        inputs_keep(&layer[LAYER_DOWN], shard.mlp);
    }
    shape->heads = shard.heads.count;
    shape->kv_heads = shard.kv_heads.count;
    shape->mlp = shard.mlp.count;
    shape->first_token = shard.tokens.first;
}
