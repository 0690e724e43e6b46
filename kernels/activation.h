/* The functions that turn an MLP's gate and up into one value. */
#pragma once

#define CLAMPED_SILU_LIMIT 7.0F
#define CLAMPED_SILU_SLOPE 1.702F

enum activation {
    /* gate * sigmoid(gate) * up */
    ACTIVATION_SILU,
    /* gate * (1 + tanh(sqrt(2 / pi) * (gate + 0.044715 * gate^3))) / 2 * up */
    ACTIVATION_GELU_TANH,
    /* g * sigmoid(SLOPE * g) * (u + 1), where g = min(gate, LIMIT) and u is up within +-LIMIT. A
     * NaN stays a NaN. */
    ACTIVATION_CLAMPED_SILU,
};
