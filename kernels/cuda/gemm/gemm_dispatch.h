/* Runs each GEMM on the fastest kernel that gives the right bits. Our own kernel defines those
 * bits. NVIDIA promises no order of summation, so a cuBLASLt algorithm is used only for a shape and
 * a bucket of rows at which it has been seen to match. */
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/host/context.h"
#include "runtime/log.h"

struct gemm_dispatch {
    struct context *context;
    const struct log *log;
    cublasLtHandle_t cublaslt;
    struct shape_choices *shapes;
    bool uses_cublaslt;
    bool takes_first_match; /* and no algorithm is timed */
};

/* Tests cuBLASLt on one shape, at up to `max_rows`. It temporarily allocates the operands of such a
 * GEMM, so call it before the weights are loaded. */
bool gemm_dispatch_prepare(struct gemm_dispatch *dispatch, struct gemm_shape shape,
                           uint32_t max_rows, struct error *error);
void gemm_dispatch_close(struct gemm_dispatch *dispatch);

/* Whether gemm_narrow.cu is the fastest at this number of rows, whatever the shape. */
bool gemm_dispatch_is_narrow(const struct gemm_dispatch *dispatch, uint32_t rows);
/* Whether gemm_hopper.cu should run it, because cuBLASLt cannot. */
bool gemm_dispatch_is_hopper(const struct gemm_dispatch *dispatch, struct gemm gemm);
/* Takes any shape, prepared or not, on cuBLASLt or on mma. */
void gemm_dispatch_launch(const struct gemm_dispatch *dispatch, struct gemm gemm);
