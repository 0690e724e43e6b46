/* The launcher of a chain: consecutive operations on rows of float32, which one kernel runs. */
#pragma once

#include "kernels/cuda/experts/routes.h"
#include "kernels/cuda/rowwise/rowwise.h"

EXTERN_C_BEGIN

enum {
    CHAIN_MAX_OPS = 8,
};

enum row_op_kind {
    ROW_NORM, /* into the stream's dtype */
    ROW_NORM_TO_FLOAT,
    ROW_ADD,     /* output += input * scale */
    ROW_SCALE,   /* output *= weight[0] */
    ROW_COMBINE, /* output = the weighted sum of the grouped rows in `input`, plus any addend */
};

struct row_op {
    enum row_op_kind kind;
    uint32_t picks;
    const float *addend;
    /* Every kind uses some of these. `samples` is set only in a chain of one norm. */
    struct rms_norm operands;
};

/* All the operations have the same width. A thread keeps to its own columns of one row, so values
 * may share memory only if they have the same layout. */
struct chain {
    struct row_op ops[CHAIN_MAX_OPS];
    uint32_t count;
    uint32_t rows;
    struct routes routes;
};

void chain_launch(const struct stream *stream, const struct chain *chain);

EXTERN_C_END
