/* Gathers operations on rows into chains. */
#include "kernels/cuda/forward/rows.h"

#include "kernels/cuda/forward/values.h"

static const void *input_of(const struct gpu *gpu, value_id value)
{
    return value == NO_VALUE ? NULL : gpu->values[value];
}

struct rms_norm forward_norm(const struct gpu *gpu, const struct op *op)
{
    return (struct rms_norm){
        .input = input_of(gpu, op->in[0]),
        .weight = vector_of(gpu, op->weights[0]),
        .output = gpu->values[op->out],
        .size = value_of(gpu, op->out)->width,
        .width = row_width(gpu, op->out),
        .epsilon = op->epsilon,
        .scale = op->scale,
    };
}

void forward_rows_flush(struct gpu *gpu)
{
    struct chain *chain = &gpu->chain;
    chain->routes = gpu->routes;
    if (chain->count)
        chain_launch(&gpu->context.stream, chain);
    chain->count = 0;
}

/* A norm that takes the samples' rows reads what other thread blocks of a chain would write. */
static void chain_add(struct gpu *gpu, struct row_op op, uint32_t rows)
{
    struct chain *chain = &gpu->chain;
    if (chain->count == CHAIN_MAX_OPS || op.operands.samples ||
        chain->ops[0].operands.width != op.operands.width)
        forward_rows_flush(gpu);
    chain->rows = rows;
    chain->ops[chain->count++] = op;
}

static enum row_op_kind kind_of(const struct gpu *gpu, const struct op *op)
{
    if (op->kind == OP_NORM)
        return value_of(gpu, op->out)->type == VALUE_FLOAT32 ? ROW_NORM_TO_FLOAT : ROW_NORM;
    if (op->kind == OP_COMBINE)
        return ROW_COMBINE;
    return op->kind == OP_ADD ? ROW_ADD : ROW_SCALE;
}

void forward_rows_queue(struct gpu *gpu, const struct op *op, void *output)
{
    struct row_op queued = {kind_of(gpu, op), op->routing.picks, input_of(gpu, op->in[2]),
                            forward_norm(gpu, op)};
    queued.operands.output = output;
    chain_add(gpu, queued, row_count(gpu, op->out));
}

void forward_rows_queue_norm(struct gpu *gpu, struct rms_norm norm, uint32_t rows)
{
    chain_add(gpu, (struct row_op){ROW_NORM, .operands = norm}, rows);
}
