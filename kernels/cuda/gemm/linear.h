/* Multiplies a step's rows by a weight of any format. */
#pragma once

#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/host/gpu.h"
#include "kernels/cuda/rowwise/rowwise.h"

/* output = input * weight. For a gated weight, the output is the activation. For any other, the
 * bias is added only if the output is float32. Otherwise the next kernel adds the bias, which saves
 * a rounding. */
struct linear {
    struct rms_norm norm; /* makes the input, if it has a weight */
    const void *input;    /* if there is no norm */
    const struct weight *weight;
    void *output;
    void *gate_up; /* for a gated weight: where some kernels store the gates and ups on the way */
    uint32_t rows;
};

/* Grows the scratch, and tunes any new GEMM shape, for a weight that has just been loaded. */
bool linear_prepare(struct gpu *gpu, const struct weight *weight, struct error *error);
/* The arguments of a GEMM by this weight. */
struct packed_gemm linear_gemm(const struct weight *weight, const void *input, void *output,
                               uint32_t rows);
/* Launches cuBLASLt, gemm.cu or the portable GEMM, of which only the last can be grouped. They
 * store a gated matrix's gates and ups in `gate_up`, and a second kernel makes the activation. */
void linear_unfused_launch(const struct gpu *gpu, struct packed_gemm gemm, void *gate_up);
/* Its norm joins any chain that is waiting, which it then launches. */
void linear_launch(struct gpu *gpu, struct linear linear);
