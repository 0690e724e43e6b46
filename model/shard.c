/* Each matrix is cut according to its place in the program:
 * - If its input is whole, it is cut by outputs: by heads before attention, and otherwise evenly.
 * - If its input is a shard, it is cut by the same inputs, and an all-reduce follows.
 * - The embedding is cut by tokens, and an all-reduce follows.
 * - Every rank has every expert, cut as a dense MLP is, and the whole router. The all-reduce comes
 *   once the picks and any shared expert are combined.
 * So a layer needs two all-reduces, and the logits one all-gather. */
#include "model/shard.h"

#include "runtime/integer.h"

enum {
    EXPERT_CUT = 32, /* a multiple of this keeps MXFP4's groups whole */
};

struct sharding {
    struct rewrite rewrite;
    uint32_t rank;
    uint32_t ranks;
    /* For each value of the whole program, the columns that this rank has. The range is empty if
     * the rank has them all. */
    struct range *columns;
};

bool shard_check(const struct program *whole, uint32_t ranks, struct error *error)
{
    uint32_t heads = UINT32_MAX;
    for (uint32_t layer = 0; layer < whole->kv_layer_count; layer++)
        heads = MIN(heads, whole->kv_layers[layer].heads.query);
    uint32_t most = MIN(heads, program_vocabulary(whole));
    for (const struct op *op = whole->ops; op < whole->ops + whole->op_count; op++) {
        if (op->kind == OP_GATE)
            most = MIN(most, whole->values[op->out].width);
    }
    return ranks <= most ||
           error_invalid(error, "tensor_parallel",
                         "this model has %u attention heads, so it can be spread over %u ranks at "
                         "most, and not %u. Use fewer",
                         heads, most, ranks);
}

static struct range range_scale(struct range range, uint32_t factor)
{
    return (struct range){range.first * factor, range.count * factor};
}

struct head_shard shard_heads(struct heads heads, uint32_t rank, uint32_t ranks)
{
    uint32_t group = heads.query / heads.kv;
    if (ranks <= heads.kv) {
        struct range kv = range_part(heads.kv, rank, ranks);
        return (struct head_shard){range_scale(kv, group), kv};
    }
    uint32_t kv_head = 0;
    struct range holders = range_part(ranks, kv_head, heads.kv);
    while (rank >= holders.first + holders.count)
        holders = range_part(ranks, ++kv_head, heads.kv);
    struct range query = range_part(group, rank - holders.first, holders.count);
    return (struct head_shard){{kv_head * group + query.first, query.count}, {kv_head, 1}};
}

/* All ranks must have the same caches. Those are chosen for the most KV heads that a rank has,
 * since layers' sizes change their ratio once ranks share a KV head. `shard` becomes the whole
 * program, with KV layers of its own. */
static bool caches_assign(struct program *shard, const struct program *whole, uint32_t ranks,
                          struct arena *arena, struct error *error)
{
    *shard = *whole;
    if (!shard_check(whole, ranks, error))
        return false;
    shard->kv_layers =
        arena_copy(arena, whole->kv_layers, whole->kv_layer_count * sizeof *whole->kv_layers);
    if (!shard->kv_layers)
        return error_no_memory(error);
    for (uint32_t layer = 0; layer < whole->kv_layer_count; layer++) {
        struct heads *heads = &shard->kv_layers[layer].heads;
        uint32_t kv = divide_up(heads->kv, ranks);
        /* Keeping the group's size keeps layers with different heads in different caches. */
        *heads = (struct heads){heads->query / heads->kv * kv, kv, heads->size};
    }
    return program_assign_caches(shard, error);
}

bool shard_caches(struct cache_set *caches, const struct program *whole, uint32_t ranks,
                  struct error *error)
{
    struct arena arena = {.allocator = whole->arena->allocator};
    struct program shard;
    bool is_assigned = caches_assign(&shard, whole, ranks, &arena, error);
    *caches = shard.caches;
    arena_free(&arena);
    return is_assigned;
}

/* ---- Weights ---- */

static void columns_keep(struct tensor *tensor, struct range range)
{
    tensor->stride = tensor_stride(tensor);
    tensor->columns = range.count;
    tensor->first += range.first;
}

static void outputs_keep(struct weight_source *source, uint32_t part, struct range range)
{
    struct tensor *matrix = &source->parts[part];
    matrix->rows = range.count;
    matrix->first += (uint64_t)range.first * matrix->columns;
    if (source->has_bias)
        columns_keep(&source->biases[part], range);
}

/* The bias must enter the all-reduce once, so only the rank with the first inputs keeps it. */
static void inputs_keep(struct weight_source *source, struct range range)
{
    columns_keep(&source->parts[0], range);
    source->has_bias &= range.first == 0;
}

/* A fresh copy of the whole weight, to be cut. A tied table is cut twice, in the same way. */
static struct weight_source *weight_copy(const struct sharding *sharding, weight_id weight)
{
    struct weight_source *source = &sharding->rewrite.to->weights[weight].source;
    *source = *program_source(sharding->rewrite.from, weight);
    return source;
}

/* The end of the run of matrices that starts at the operation's weights[0]. */
static weight_id matrices_end(const struct op *op)
{
    return op->weights[0] + (op_is_routed(op) ? op->routing.experts : 1);
}

/* These two return the outputs of the first part that the rank keeps. */
static struct range cut_evenly(const struct sharding *sharding, const struct op *op)
{
    uint32_t rows = program_source(sharding->rewrite.from, op->weights[0])->parts[0].rows;
    bool is_in_groups =
        op_is_routed(op) && rows % EXPERT_CUT == 0 && rows / EXPERT_CUT >= sharding->ranks;
    uint32_t unit = is_in_groups ? EXPERT_CUT : 1;
    struct range outputs =
        range_scale(range_part(rows / unit, sharding->rank, sharding->ranks), unit);
    for (weight_id weight = op->weights[0]; weight < matrices_end(op); weight++) {
        struct weight_source *source = weight_copy(sharding, weight);
        for (uint32_t part = 0; part < source->part_count; part++)
            outputs_keep(source, part, outputs);
    }
    return outputs;
}

static struct range cut_by_heads(const struct sharding *sharding, const struct op *op,
                                 uint32_t kv_layer)
{
    struct heads heads = sharding->rewrite.from->kv_layers[kv_layer].heads;
    struct head_shard own = shard_heads(heads, sharding->rank, sharding->ranks);
    sharding->rewrite.to->kv_layers[kv_layer].heads =
        (struct heads){own.query.count, own.kv.count, heads.size};
    struct weight_source *qkv = weight_copy(sharding, op->weights[0]);
    for (uint32_t part = 0; part < qkv->part_count; part++)
        outputs_keep(qkv, part, range_scale(part == 0 ? own.query : own.kv, heads.size));
    return range_scale(own.query, heads.size);
}

static void sinks_cut(const struct sharding *sharding, const struct op *op)
{
    struct heads heads = sharding->rewrite.from->kv_layers[op->kv_layer].heads;
    columns_keep(&weight_copy(sharding, op->weights[0])->parts[0],
                 shard_heads(heads, sharding->rank, sharding->ranks).query);
}

/* ---- Operations ---- */

/* Returns whether an all-reduce must follow. A partial sum that OP_COMBINE reads needs none. */
static bool linear_cut(const struct sharding *sharding, const struct op *op)
{
    const struct op *reader = program_reader(sharding->rewrite.from, op);
    struct range inputs = sharding->columns[op->in[0]];
    if (inputs.count) {
        for (weight_id weight = op->weights[0]; weight < matrices_end(op); weight++)
            inputs_keep(weight_copy(sharding, weight), inputs);
        return reader->kind != OP_COMBINE;
    }
    sharding->columns[op->out] = reader->kind == OP_ROPE_STORE
                                     ? cut_by_heads(sharding, op, reader->kv_layer)
                                     : cut_evenly(sharding, op);
    return false;
}

static void op_shard(struct sharding *sharding, const struct op *op)
{
    struct rewrite *rewrite = &sharding->rewrite;
    bool is_partial_sum = op->kind == OP_EMBED || op->kind == OP_COMBINE;
    if (op->kind == OP_ATTEND && op->weights[0] != NO_WEIGHT)
        sinks_cut(sharding, op);
    if (op->kind == OP_EMBED)
        cut_evenly(sharding, op);
    else if (op->kind == OP_LINEAR)
        is_partial_sum = linear_cut(sharding, op);
    else if (op->kind == OP_GATE || op->kind == OP_ROPE_STORE || op->kind == OP_ATTEND)
        sharding->columns[op->out] = sharding->columns[op->in[0]];
    else if (op->kind == OP_SAMPLE)
        rewrite->values[op->in[0]] = program_all_gather(rewrite->to, rewrite->values[op->in[0]],
                                                        program_vocabulary(rewrite->from));
    rewrite_op(rewrite, op);
    if (is_partial_sum)
        program_all_reduce(rewrite->to, rewrite->values[op->out]);
}

bool shard_make(struct program *shard, const struct program *whole, uint32_t rank, uint32_t ranks,
                struct arena *arena, struct error *error)
{
    *shard = *whole;
    if (ranks == 1)
        return true;
    struct program assigned;
    if (!caches_assign(&assigned, whole, ranks, arena, error))
        return false;
    struct sharding sharding = {.rank = rank, .ranks = ranks};
    rewrite_begin(&sharding.rewrite, shard, whole, arena);
    sharding.columns = arena_new(arena, whole->value_count, sizeof *sharding.columns);
    shard->weights =
        arena_copy(arena, whole->weights, whole->weight_count * sizeof *whole->weights);
    shard->kv_layers = assigned.kv_layers;
    shard->caches = assigned.caches;
    for (uint32_t i = 0; i < whole->op_count && !arena->failed; i++)
        op_shard(&sharding, &whole->ops[i]);
    return !arena->failed || error_no_memory(error);
}
