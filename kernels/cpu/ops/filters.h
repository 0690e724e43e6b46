/* Filters one row of logits and draws a token, which are parts 3 and 4 of the rule in
 * kernels/plan.h. */
#pragma once

#include "kernels/cpu/simd/simd.h"
#include "kernels/plan.h"

/* A token that the filters have not yet dropped. */
struct candidate {
    float value;
    uint64_t weight; /* 1 for top_k, and its probability for top_p */
};

/* Overwrites `logits`, which hold no NaN. `candidates` is scratch for `count` of them. */
int32_t filter_and_draw(const struct simd *simd, const struct plan_sample *sample, float *logits,
                        uint32_t count, struct candidate *candidates);
