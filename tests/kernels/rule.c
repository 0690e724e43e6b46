/* Sampling by a full sort, in double precision. */
#include "tests/kernels/rule.h"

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

static double floor_find(const double *sorted, uint32_t count, const struct plan_sample *sample,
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
                             struct rule_count count)
{
    if (count.in_prompt || count.in_output)
        value = value > 0 ? value / sample->repetition_penalty : value * sample->repetition_penalty;
    return value - (double)sample->frequency_penalty * count.in_output -
           (double)sample->presence_penalty * (count.in_output > 0);
}

struct rule rule_apply(const struct dice *dice, enum dice_row row, const struct plan_sample *sample,
                       const troupe_logit_bias *biases, const struct rule_count *counts)
{
    uint32_t count = dice->drawable;
    struct rule rule = {calloc(2 * (size_t)count, sizeof(double)),
                        count,
                        sample->temperature == 0,
                        -INFINITY,
                        -INFINITY,
                        -INFINITY};
    cr_assert(rule.values);
    for (uint32_t token = 0; token < count; token++)
        rule.values[token] = dice_logit(dice, row, token);
    for (uint32_t i = sample->first_bias; i < sample->first_bias + sample->bias_count; i++) {
        if ((uint32_t)biases[i].token < count)
            rule.values[biases[i].token] += biases[i].bias;
    }
    const uint32_t *mask = dice->rig.step->plan.masks + sample->first_mask_word;
    for (uint32_t token = 0; sample->is_masked && token < count; token++) {
        if (!(mask[token / 32] & 1U << token % 32))
            rule.values[token] = -INFINITY;
    }
    for (uint32_t token = 0; sample->penalized && token < count; token++)
        rule.values[token] = value_penalize(rule.values[token], sample, counts[token]);
    if (rule.is_greedy)
        return rule;

    for (uint32_t token = 0; token < count; token++)
        rule.values[token] /= sample->temperature;
    double *sorted = memcpy(rule.values + count, rule.values, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, largest_first);
    rule.floor = floor_find(sorted, count, sample, 0);
    rule.lowest_floor = floor_find(sorted, count, sample, SLACK);
    rule.highest_floor = floor_find(sorted, count, sample, -SLACK);
    return rule;
}

static double score(const struct rule *rule, uint64_t key, int32_t token)
{
    return rule->values[token] + (rule->is_greedy ? 0 : draw_gumbel(key, token));
}

int32_t rule_draw(const struct rule *rule, uint64_t key, double floor)
{
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int32_t token = 0; token < (int32_t)rule->count; token++) {
        double scored = rule->values[token] >= floor ? score(rule, key, token) : -INFINITY;
        if (scored > best_score) {
            best = token;
            best_score = scored;
        }
    }
    return best;
}

bool rule_allows(const struct rule *rule, uint64_t key, int32_t token)
{
    int32_t drawn = rule_draw(rule, key, rule->highest_floor);
    if (rule->is_greedy || (uint32_t)token >= rule->count)
        return token == drawn;
    double best = score(rule, key, drawn);
    return rule->values[token] >= rule->lowest_floor &&
           score(rule, key, token) >= best - SLACK * (1 + fabs(best) / 100);
}
