/* The sampling rule of kernels/plan.h, written the slow and obvious way. */
#pragma once

#include "tests/kernels/fixed_logits.h"

/* What a slot should know of its sequence, for each token. */
struct token_history {
    bool in_prompt;
    uint32_t in_output;
};

struct distribution {
    double *values; /* after biases, penalties and temperature */
    uint32_t count;
    bool is_greedy;
    /* Values that reach the threshold are kept. Rounding may move it as far as the other two. */
    double threshold;
    double lowest_threshold;
    double highest_threshold;
};

/* `counts` is read only if the sample is penalized. The caller frees the result's values. */
struct distribution distribution_of(const struct fixed_logits *fixed, enum logit_row row,
                                    const struct plan_sample *sample,
                                    const troupe_logit_bias *biases,
                                    const struct token_history *counts);

int32_t distribution_draw(const struct distribution *distribution, uint64_t key, double threshold);
/* Whether `token` is the draw, or could be after float32 rounding. */
bool distribution_allows(const struct distribution *distribution, uint64_t key, int32_t token);
