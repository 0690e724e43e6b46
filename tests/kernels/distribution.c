/* Sampling by a full sort, in double precision. */
#include "tests/kernels/distribution.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"

/* How far float32 may move a probability, or a value with its noise. */
#define SLACK 2e-5

static int largest_first(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left < right) - (left > right);
}

static double threshold_find(const double *sorted, uint32_t count, const struct plan_sample *sample,
                             double slack)
{
    uint32_t kept = sample->top_k && sample->top_k < count ? sample->top_k : count;
    while (kept < count && sorted[kept] == sorted[kept - 1])
        kept++;
    if (sample->top_p < 1) {
        double total = 0;
        for (uint32_t i = 0; i < kept; i++)
            total += exp(sorted[i] - sorted[0]);
        uint32_t needed = 1;
        for (double held = 1; needed < kept && held < (sample->top_p + slack) * total; needed++)
            held += exp(sorted[needed] - sorted[0]);
        kept = needed;
    }
    double likely_enough = sorted[0] + fmin(log((double)sample->min_p) - slack, 0);
    return fmax(sorted[kept - 1], likely_enough);
}

static double value_penalize(double value, const struct plan_sample *sample,
                             struct token_history count)
{
    if (count.in_prompt || count.in_output)
        value = value > 0 ? value / sample->repetition_penalty : value * sample->repetition_penalty;
    return value - (double)sample->frequency_penalty * count.in_output -
           (double)sample->presence_penalty * (count.in_output > 0);
}

struct distribution distribution_of(const struct fixed_logits *fixed, enum logit_row row,
                                    const struct plan_sample *sample,
                                    const troupe_logit_bias *biases,
                                    const struct token_history *counts)
{
    uint32_t count = fixed->drawable;
    struct distribution distribution = {calloc(2 * (size_t)count, sizeof(double)),
                                        count,
                                        sample->temperature == 0,
                                        -INFINITY,
                                        -INFINITY,
                                        -INFINITY};
    cr_assert(distribution.values);
    for (uint32_t token = 0; token < count; token++)
        distribution.values[token] = fixed_logits_at(fixed, row, token);
    for (uint32_t i = sample->first_bias; i < sample->first_bias + sample->bias_count; i++) {
        if ((uint32_t)biases[i].token < count)
            distribution.values[biases[i].token] += biases[i].bias;
    }
    const uint32_t *mask = fixed->harness.step->plan.masks + sample->first_mask_word;
    for (uint32_t token = 0; sample->is_masked && token < count; token++) {
        if (!(mask[token / 32] & 1U << token % 32))
            distribution.values[token] = -INFINITY;
    }
    for (uint32_t token = 0; sample->penalized && token < count; token++)
        distribution.values[token] =
            value_penalize(distribution.values[token], sample, counts[token]);
    if (distribution.is_greedy)
        return distribution;

    for (uint32_t token = 0; token < count; token++)
        distribution.values[token] /= sample->temperature;
    double *sorted =
        memcpy(distribution.values + count, distribution.values, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, largest_first);
    distribution.threshold = threshold_find(sorted, count, sample, 0);
    distribution.lowest_threshold = threshold_find(sorted, count, sample, SLACK);
    distribution.highest_threshold = threshold_find(sorted, count, sample, -SLACK);
    return distribution;
}

static double score(const struct distribution *distribution, uint64_t key, int32_t token)
{
    return distribution->values[token] + (distribution->is_greedy ? 0 : draw_gumbel(key, token));
}

int32_t distribution_draw(const struct distribution *distribution, uint64_t key, double threshold)
{
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int32_t token = 0; token < (int32_t)distribution->count; token++) {
        double scored =
            distribution->values[token] >= threshold ? score(distribution, key, token) : -INFINITY;
        if (scored > best_score) {
            best = token;
            best_score = scored;
        }
    }
    return best;
}

bool distribution_allows(const struct distribution *distribution, uint64_t key, int32_t token)
{
    int32_t drawn = distribution_draw(distribution, key, distribution->highest_threshold);
    if (distribution->is_greedy || (uint32_t)token >= distribution->count)
        return token == drawn;
    double best = score(distribution, key, drawn);
    return distribution->values[token] >= distribution->lowest_threshold &&
           score(distribution, key, token) >= best - SLACK * (1 + fabs(best) / 100);
}
