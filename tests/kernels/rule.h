/* The sampling rule of kernels/plan.h, written the slow and obvious way. */
#pragma once

#include "tests/kernels/dice.h"

/* What a slot should know of its sequence, for each token. */
struct rule_count {
    bool in_prompt;
    uint32_t in_output;
};

struct rule {
    double *values; /* after biases, penalties and temperature */
    uint32_t count;
    bool is_greedy;
    /* Values that reach the floor are kept. Rounding may move it as far as the other two. */
    double floor;
    double lowest_floor;
    double highest_floor;
};

/* `counts` is read only if the sample is penalized. Free the rule's values. */
struct rule rule_apply(const struct dice *dice, enum dice_row row, const struct plan_sample *sample,
                       const troupe_logit_bias *biases, const struct rule_count *counts);

int32_t rule_draw(const struct rule *rule, uint64_t key, double floor);
/* Whether `token` is the draw, or could be after float32 rounding. */
bool rule_allows(const struct rule *rule, uint64_t key, int32_t token);
