/* Sampling without a sort. Every filter keeps the values that reach some threshold, so the work is
 * to find the highest threshold. A vector pass drops the values that are surely below it, and a
 * radix selection finds it among the rest. Values here are (logit - largest) / temperature, so none
 * is above 0. */
#include "kernels/cpu/ops/filters.h"

#include <float.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
};

/* Probabilities are added as integers, so the order of the sum does not matter. The likeliest token
 * has this mass. */
#define MASS_OF_LARGEST 0x1p40F
/* draw_gumbel gives no more than this. */
#define NOISE_MAX 23.0F

struct row {
    const struct simd *simd;
    const float *values;
    uint32_t count;
    struct candidate *candidates;
};

static uint32_t candidates_list(const struct row *row, float threshold)
{
    uint32_t listed = 0;
    for (uint32_t token = 0;; token++) {
        token = row->simd->find(row->values, token, row->count, threshold);
        if (token == row->count)
            return listed;
        row->candidates[listed++] = (struct candidate){row->values[token], 1};
    }
}

/* A digit of the value's distance from 0, whose bits rise as the value falls. */
static uint32_t candidate_digit(struct candidate candidate, int shift)
{
    uint32_t bits;
    memcpy(&bits, &candidate.value, sizeof bits);
    return (bits << 1 >> shift) % DIGITS;
}

/* Adds the candidates' weights from the largest value down, and returns the value at which they
 * reach `target`. If they never do, it returns the smallest value. It overwrites the list. */
static float candidates_select(struct candidate *candidates, uint32_t count, uint64_t target)
{
    for (int shift = 32 - DIGIT_BITS; shift >= 0 && count > 1; shift -= DIGIT_BITS) {
        uint64_t weights[DIGITS] = {0};
        uint32_t last = 0;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t digit = candidate_digit(candidates[i], shift);
            weights[digit] += candidates[i].weight;
            last = MAX(last, digit);
        }
        uint32_t digit = 0;
        while (digit < last && weights[digit] < target)
            target -= weights[digit++];

        uint32_t kept = 0;
        for (uint32_t i = 0; i < count; i++) {
            struct candidate candidate = candidates[i];
            candidates[kept] = candidate;
            kept += candidate_digit(candidate, shift) == digit;
        }
        count = kept;
    }
    return candidates[0].value;
}

/* Each of k parts of the row has a maximum, so at least k values reach the smallest of those
 * maxima. */
static float top_k_threshold(const struct row *row, uint32_t k)
{
    uint32_t part = row->count / k;
    float bound = 0;
    for (uint32_t i = 0; i < k; i++) {
        float largest = row->simd->maximum(row->values + (size_t)i * part, part);
        bound = MIN(bound, largest);
    }
    return candidates_select(row->candidates, candidates_list(row, MAX(bound, -FLT_MAX)), k);
}

static double candidates_weigh(struct candidate *candidates, uint32_t count)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        candidates[i].weight = (int64_t)(expf(candidates[i].value) * MASS_OF_LARGEST);
        total += candidates[i].weight;
    }
    return (double)total;
}

static float top_p_threshold(const struct row *row, float p, float threshold)
{
    uint32_t listed;
    double total;
    if (threshold > -FLT_MAX) {
        listed = candidates_list(row, threshold);
        total = candidates_weigh(row->candidates, listed);
    } else {
        /* Even if every value were just below the bound, together they would hold less than 1 -
         * p. */
        double sum = row->simd->exp_sum(row->values, row->count, 0);
        float bound = (float)log((1.0 - p) * sum / row->count / 2);
        listed = candidates_list(row, bound);
        candidates_weigh(row->candidates, listed);
        total = sum * MASS_OF_LARGEST;
    }
    return candidates_select(row->candidates, listed, (uint64_t)fmax(ceil(p * total), 1));
}

/* An upper bound on draw_gumbel that needs no logarithm. The noise is below -ln(uniform), and the
 * leading zeros of the uniform's bits bound that. */
static float noise_bound(uint64_t key, uint32_t token)
{
    return (float)(__builtin_clzll(draw_bits(key, token) | 1) + 1) * 0.7F;
}

/* Starting from the likeliest token leaves few others with a chance. */
static uint32_t noisy_largest(const struct row *row, uint64_t key, float threshold,
                              uint32_t likeliest)
{
    uint32_t best = likeliest;
    float best_score = draw_gumbel(key, best);
    threshold = MAX(threshold, best_score - NOISE_MAX);
    for (uint32_t token = 0; token < row->count; token++) {
        if (row->values[token] < threshold)
            token = row->simd->find(row->values, token, row->count, threshold);
        if (token == row->count)
            break;
        float value = row->values[token];
        if (value + noise_bound(key, token) < best_score)
            continue;
        float score = value + draw_gumbel(key, token);
        if (score > best_score || (score == best_score && token < best)) {
            best = token;
            best_score = score;
        }
    }
    return best;
}

int32_t filter_and_draw(const struct simd *simd, const struct plan_sample *sample, float *logits,
                        uint32_t count, struct candidate *candidates)
{
    float largest = simd->maximum(logits, count);
    uint32_t likeliest = simd->find(logits, 0, count, largest);
    if (sample->temperature == 0 || isinf(largest))
        return (int32_t)likeliest;

    /* Subtracting first keeps a tiny temperature from sending several values to infinity. */
    simd->apply_temperature(logits, count, largest, sample->temperature);
    struct row row = {simd, logits, count, candidates};
    float threshold = -FLT_MAX;
    if (sample->top_k && sample->top_k < count)
        threshold = top_k_threshold(&row, sample->top_k);
    if (sample->top_p < 1)
        threshold = top_p_threshold(&row, sample->top_p, threshold);
    if (sample->min_p > 0)
        threshold = fmaxf(threshold, logf(sample->min_p));
    return (int32_t)noisy_largest(&row, sample->draw_key, threshold, likeliest);
}
