/* Randomness as pure functions, shared by every back end: nothing here has state, so a draw cannot
 * depend on what else is running. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "kernels/host_device.h"

/* The index-th output of the SplitMix64 stream that starts at `key`. */
HOST_DEVICE uint64_t draw_bits(uint64_t key, uint64_t index)
{
    uint64_t bits = key + (index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

HOST_DEVICE uint64_t draw_key(uint64_t seed, uint32_t choice, uint32_t position)
{
    return draw_bits(draw_bits(draw_bits(seed, 0), choice), position);
}

/* A uniform number in (0, 1]. */
HOST_DEVICE float draw_uniform(uint64_t key, uint32_t token)
{
    return ((float)(uint32_t)(draw_bits(key, token) >> 32) + 0.5F) * 0x1p-32F;
}

/* Gumbel noise. Adding it to each logit and taking the largest samples from their softmax, with no
 * sort or sum. Large noise comes from a uniform near 0, where floats are dense, so rare tokens keep
 * their probability. */
HOST_DEVICE float draw_gumbel(uint64_t key, uint32_t token)
{
    return -logf(-log1pf(-fminf(draw_uniform(key, token), 0x1.fffffep-1F)));
}

/* Uniform in (-1, 1) and never 0, for random weights. */
HOST_DEVICE float draw_signed(uint64_t key, uint64_t index)
{
    return ((float)(uint32_t)(draw_bits(key, index) >> 41) + 0.5F) * 0x1p-22F - 1.0F;
}
