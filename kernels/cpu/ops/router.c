/* Ranks the groups, then the experts, and then weighs the picks. */
#include "kernels/cpu/ops/router.h"

#include <math.h>
#include <string.h>

/* Returns the index of the highest key that is not yet taken, and takes it. */
static uint32_t best_take(const float *keys, bool *is_taken, uint32_t count)
{
    uint32_t best = 0;
    while (is_taken[best])
        best++;
    for (uint32_t i = best + 1; i < count; i++) {
        if (keys[i] > keys[best] && !is_taken[i])
            best = i;
    }
    is_taken[best] = true;
    return best;
}

/* Marks every expert outside the best groups as taken. */
static void groups_limit(const struct routing *routing, const float *keys, bool *is_taken)
{
    size_t size = routing->experts / routing->groups;
    float group_keys[MAX_EXPERT_GROUPS] = {0};
    for (size_t group = 0; group < routing->groups; group++) {
        const float *members = keys + group * size;
        for (int i = 0; i < 2; i++)
            group_keys[group] += members[best_take(members, is_taken + group * size, size)];
    }
    memset(is_taken, true, routing->experts);
    bool is_best[MAX_EXPERT_GROUPS] = {0};
    for (uint32_t i = 0; i < routing->best_groups; i++)
        memset(is_taken + best_take(group_keys, is_best, routing->groups) * size, false, size);
}

static void experts_choose(const struct routing *routing, const float *keys, struct pick *picks)
{
    bool is_taken[MAX_EXPERTS] = {0};
    if (routing->best_groups != routing->groups)
        groups_limit(routing, keys, is_taken);
    for (uint32_t i = 0; i < routing->picks; i++)
        picks[i].expert = best_take(keys, is_taken, routing->experts);
}

static void softmax_pick(const struct cpu *cpu, const struct op *op, const float *logits,
                         struct pick *picks)
{
    const struct routing *routing = &op->routing;
    experts_choose(routing, logits, picks);
    float largest = cpu->simd->maximum(logits, routing->experts);
    float total = (float)cpu->simd->exp_sum(logits, routing->experts, largest);
    for (uint32_t i = 0; i < routing->picks; i++)
        picks[i].weight = expf(logits[picks[i].expert] - largest) / total;
}

static float sigmoid(float logit)
{
    return 1 / (1 + expf(-logit));
}

static void sigmoid_pick(const struct cpu *cpu, const struct op *op, const float *logits,
                         struct pick *picks)
{
    const float *biases = op->weights[1] == NO_WEIGHT ? NULL : cpu->weights[op->weights[1]].scales;
    float keys[MAX_EXPERTS] = {0};
    for (uint32_t expert = 0; expert < op->routing.experts; expert++)
        keys[expert] = sigmoid(logits[expert]) + (biases ? biases[expert] : 0);
    experts_choose(&op->routing, keys, picks);
    for (uint32_t i = 0; i < op->routing.picks; i++)
        picks[i].weight = sigmoid(logits[picks[i].expert]);
}

void router_pick(const struct cpu *cpu, const struct op *op, const float *logits,
                 struct pick *picks)
{
    const struct routing *routing = &op->routing;
    if (!cpu->simd->all_finite(logits, routing->experts)) {
        for (uint32_t i = 0; i < routing->picks; i++)
            picks[i] = (struct pick){.expert = i, .weight = NAN};
        return;
    }
    if (routing->scoring == SCORING_SOFTMAX)
        softmax_pick(cpu, op, logits, picks);
    else
        sigmoid_pick(cpu, op, logits, picks);

    float total = 0;
    for (uint32_t i = 0; i < routing->picks; i++)
        total += picks[i].weight;
    for (struct pick *pick = picks; pick < picks + routing->picks; pick++) {
        if (routing->normalizes)
            pick->weight /= total;
        pick->weight *= op->scale;
        if (op->weights[2] != NO_WEIGHT)
            pick->weight *= cpu->weights[op->weights[2]].scales[pick->expert];
    }
}
