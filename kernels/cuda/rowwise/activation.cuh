/* The MLP's activation, for its own kernel and for the GEMM epilogues that fuse it. */
#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/kernel.cuh"

/* Each activation is up * gate * sigmoid(z) for some z, because (1 + tanh(y)) / 2 = sigmoid(2 * y).
 * The clamps are comparisons, which keep a NaN. */
__device__ inline float activation_of(activation kind, float gate, float up)
{
    constexpr float GELU_SLOPE = 1.5957691216F; /* 2 * sqrt(2 / pi) */
    constexpr float LIMIT = CLAMPED_SILU_LIMIT;
    float z = gate;
    if (kind == ACTIVATION_GELU_TANH) {
        z = gate * fmaf(gate * gate, GELU_SLOPE * 0.044715F, GELU_SLOPE);
    } else if (kind == ACTIVATION_CLAMPED_SILU) {
        gate = gate > LIMIT ? LIMIT : gate;
        up = (fabsf(up) > LIMIT ? copysignf(LIMIT, up) : up) + 1;
        z = CLAMPED_SILU_SLOPE * gate;
    }
    return up * __fdividef(gate, 1 + exp_fast(-z));
}
