/* Passes over one row of activations or logits. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    /* A float32 sum covers at most this many values, so that a long row's small terms still
     * count. */
    ROW_RUN_VALUES = 32 * LANES,
};

SIMD_FUNCTION void row_widen(float *outputs, const struct matrix *weights, uint32_t row)
{
    for (uint32_t i = 0; i < weights->columns; i += LANES) {
        const char *bytes =
            weights->bytes + row * weights->row_bytes + i * dtype_bytes(weights->dtype);
        uint32_t left = weights->columns - i;
        vec_store_up_to(outputs + i, left, vec_load_weights_up_to(bytes, weights->dtype, left));
    }
}

#ifdef SIMD_HAS_PAIRS
SIMD_FUNCTION void row_round_to_pairs(float *pairs, const float *inputs, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += 2 * LANES) {
        uint32_t left = count - i;
        vec first = vec_load_up_to(inputs + i, left, 0);
        vec second = left > LANES ? vec_load_up_to(inputs + i + LANES, left - LANES, 0) : (vec){0};
        vec_store_up_to(pairs + i / 2, left / 2, vec_round_to_pairs(first, second));
    }
}
#endif

SIMD_FUNCTION void row_normalize(float *outputs, const float *inputs, const float *weights,
                                 uint32_t count, float epsilon)
{
    vec squares = {0};
    for (uint32_t i = 0; i < count; i += LANES) {
        vec input = vec_load_up_to(inputs + i, count - i, 0);
        squares = vec_fma(input, input, squares);
    }
    /* Squares that overflow would scale the row to zeros, which look like a result. */
    float total = vec_sum(squares);
    float scale = isfinite(total) ? 1 / sqrtf(total / (float)count + epsilon) : NAN;
    for (uint32_t i = 0; i < count; i += LANES) {
        vec scaled = vec_load_up_to(inputs + i, count - i, 0) * scale;
        if (weights)
            scaled *= vec_load_up_to(weights + i, count - i, 0);
        vec_store_up_to(outputs + i, count - i, scaled);
    }
}

SIMD_FUNCTION void row_add(float *sums, const float *values, float factor, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += LANES) {
        vec sum = vec_load_up_to(sums + i, count - i, 0);
        vec_store_up_to(sums + i, count - i,
                        sum + vec_load_up_to(values + i, count - i, 0) * factor);
    }
}

SIMD_FUNCTION void row_scale(float *outputs, const float *inputs, float factor, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += LANES)
        vec_store_up_to(outputs + i, count - i, vec_load_up_to(inputs + i, count - i, 0) * factor);
}

SIMD_FUNCTION void row_rotate(float *head, const float *rope_table, uint32_t half)
{
    for (uint32_t i = 0; i < half; i += LANES) {
        vec low = vec_load_up_to(head + i, half - i, 0);
        vec high = vec_load_up_to(head + half + i, half - i, 0);
        vec cosine = vec_load_up_to(rope_table + i, half - i, 0);
        vec sine = vec_load_up_to(rope_table + half + i, half - i, 0);
        vec_store_up_to(head + i, half - i, low * cosine - high * sine);
        vec_store_up_to(head + half + i, half - i, high * cosine + low * sine);
    }
}

/* value * sigmoid(x) */
SIMD_INLINE vec vec_times_sigmoid(vec value, vec x)
{
    vec_mask is_negative = x < 0.0F;
    vec small = vec_exp(vec_select(is_negative, x, -x));
    return vec_select(is_negative, value * small, value) / (small + 1.0F);
}

SIMD_INLINE vec vec_gate(vec gate, vec up, enum activation activation)
{
    if (activation == ACTIVATION_SILU)
        return vec_times_sigmoid(gate, gate) * up;
    if (activation == ACTIVATION_GELU_TANH) { /* (1 + tanh(x)) / 2 is sigmoid(2x) */
        vec twice = (gate + gate * gate * gate * 0.044715F) * (float)(M_2_SQRTPI * M_SQRT2);
        return vec_times_sigmoid(gate, twice) * up;
    }
    vec limit = vec_splat(CLAMPED_SILU_LIMIT);
    gate = vec_select(gate > limit, limit, gate);
    up = vec_select(up > limit, limit, vec_select(up < -limit, -limit, up));
    return vec_times_sigmoid(gate, gate * CLAMPED_SILU_SLOPE) * (up + 1.0F);
}

SIMD_FUNCTION void row_gate(float *outputs, const float *gates, const float *ups,
                            enum activation activation, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += LANES) {
        vec gate = vec_load_up_to(gates + i, count - i, 0);
        vec up = vec_load_up_to(ups + i, count - i, 0);
        vec_store_up_to(outputs + i, count - i, vec_gate(gate, up, activation));
    }
}

SIMD_FUNCTION void row_soft_cap(float *values, float cap, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += LANES)
        vec_store_up_to(values + i, count - i,
                        vec_soft_cap(vec_load_up_to(values + i, count - i, 0), cap));
}

SIMD_FUNCTION float row_maximum(const float *values, uint32_t count)
{
    vec largest = vec_splat(-INFINITY);
    for (uint32_t i = 0; i < count; i += LANES)
        largest = vec_max(largest, vec_load_up_to(values + i, count - i, -INFINITY));
    return vec_largest(largest);
}

SIMD_FUNCTION double row_exp_sum(const float *values, uint32_t count, float maximum)
{
    double total = 0;
    for (uint32_t first = 0; first < count; first += ROW_RUN_VALUES) {
        uint32_t end = MIN(first + ROW_RUN_VALUES, count);
        vec sum = {0};
        for (uint32_t i = first; i < end; i += LANES)
            sum += vec_exp(vec_load_up_to(values + i, end - i, -INFINITY) - maximum);
        total += vec_sum(sum);
    }
    return total;
}

/* Zero times a finite number is zero. Zero times anything else is NaN, whose bits survive an OR. */
SIMD_FUNCTION bool row_all_finite(const float *values, uint32_t count)
{
    vec_bits bits = {0};
    for (uint32_t i = 0; i < count; i += LANES)
        bits |= (vec_bits)(vec_load_up_to(values + i, count - i, 0) * 0.0F);
    return vec_sum((vec)bits) == 0;
}

SIMD_FUNCTION uint32_t row_find(const float *values, uint32_t start, uint32_t count,
                                float threshold)
{
    uint32_t i = start;
    while (i + LANES <= count && !vec_any_at_least(vec_load(values + i), vec_splat(threshold)))
        i += LANES;
    while (i < count && values[i] < threshold)
        i++;
    return i;
}

SIMD_FUNCTION void row_apply_temperature(float *values, uint32_t count, float maximum,
                                         float temperature)
{
    for (uint32_t i = 0; i < count; i += LANES) {
        vec value = vec_load_up_to(values + i, count - i, 0);
        vec_store_up_to(values + i, count - i, (value - maximum) / temperature);
    }
}
