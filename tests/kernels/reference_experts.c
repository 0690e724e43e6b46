/* The reference's routing and experts, and the choice of tokens whose routing is clear. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/errors.h"
#include "tests/kernels/reference_ops.h"

/* A margin is clear if it is this many times the rms error that rounding causes in a key. */
#define CLEAR_MARGIN 6

struct ranked {
    double key;
    uint32_t index;
};

static int ranked_compare(const void *left, const void *right)
{
    const struct ranked *a = left;
    const struct ranked *b = right;
    if (a->key != b->key)
        return a->key > b->key ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Sorts from best to worst, and returns how far the first `taken` are ahead of the rest. */
static double ranking_sort(struct ranked *ranking, uint32_t count, uint32_t taken)
{
    qsort(ranking, count, sizeof *ranking, ranked_compare);
    return taken < count ? ranking[taken - 1].key - ranking[taken].key : INFINITY;
}

/* Gives the experts outside the best groups the lowest key, and returns the groups' margin. */
static double groups_limit(const struct routing *routing, struct ranked *experts)
{
    size_t size = routing->experts / routing->groups;
    struct ranked groups[MAX_EXPERT_GROUPS];
    for (uint32_t group = 0; group < routing->groups; group++) {
        struct ranked *members = experts + group * size;
        ranking_sort(members, size, 2);
        groups[group] = (struct ranked){members[0].key + members[1].key, group};
    }
    double lead = ranking_sort(groups, routing->groups, routing->best_groups);
    for (uint32_t i = routing->best_groups; i < routing->groups; i++) {
        for (size_t member = 0; member < size; member++)
            experts[groups[i].index * size + member].key = -INFINITY;
    }
    return lead / 2; /* a group's key is the sum of two */
}

static void experts_pick(const struct routing *routing, struct reference_route *route)
{
    struct ranked experts[MAX_EXPERTS] = {0};
    for (uint32_t i = 0; i < routing->experts; i++)
        experts[i] = (struct ranked){route->keys[i], i};
    double margin =
        routing->groups == routing->best_groups ? INFINITY : groups_limit(routing, experts);
    route->margin = fmin(margin, ranking_sort(experts, routing->experts, routing->picks));
    for (uint32_t i = 0; i < routing->picks; i++)
        route->experts[i] = experts[i].index;
}

void reference_route(struct reference *reference, const struct op *op)
{
    const struct routing *routing = &op->routing;
    const float *choice_bias = reference_vector(reference, op->weights[1]);
    const float *own_scales = reference_vector(reference, op->weights[2]);
    struct reference_route *route = &reference->routes[reference->route_count++];
    route->value = op->out;
    double scores[MAX_EXPERTS];
    reference_multiply(reference, route->keys, reference->values[op->in[0]], op->weights[0]);
    memcpy(scores, route->keys, sizeof scores);
    reference_log_softmax(scores, routing->experts);
    for (uint32_t i = 0; i < routing->experts; i++) {
        scores[i] = routing->scoring == SCORING_SIGMOID ? sigmoid(route->keys[i]) : exp(scores[i]);
        if (routing->scoring == SCORING_SIGMOID)
            route->keys[i] = scores[i] + (choice_bias ? choice_bias[i] : 0);
    }
    experts_pick(routing, route);

    double total = 0;
    for (uint32_t i = 0; i < routing->picks; i++)
        total += scores[route->experts[i]];
    for (uint32_t i = 0; i < routing->picks; i++) {
        uint32_t expert = route->experts[i];
        route->weights[i] = scores[expert] / (routing->normalizes ? total : 1) * op->scale *
                            (own_scales ? own_scales[expert] : 1);
    }
}

static const struct reference_route *route_find(const struct reference *reference, value_id value)
{
    const struct reference_route *route = reference->routes;
    while (route->value != value)
        route++;
    return route;
}

void reference_experts(const struct reference *reference, const struct op *op)
{
    const struct reference_route *route = route_find(reference, op->in[1]);
    const struct value *in = &reference->program.values[op->in[0]];
    size_t width = reference->program.values[op->out].width;
    for (size_t pick = 0; pick < op->routing.picks; pick++)
        reference_multiply(reference, reference->values[op->out] + pick * width,
                           reference->values[op->in[0]] + pick % in->picks * in->width,
                           op->weights[0] + route->experts[pick]);
}

void reference_combine(const struct reference *reference, const struct op *op)
{
    const struct reference_route *route = route_find(reference, op->in[1]);
    size_t width = reference->program.values[op->out].width;
    for (size_t i = 0; i < width; i++) {
        double sum = op->in[2] == NO_VALUE ? 0 : reference->values[op->in[2]][i];
        for (size_t pick = 0; pick < op->routing.picks; pick++)
            sum += reference->values[op->in[0]][pick * width + i] * route->weights[pick];
        reference->values[op->out][i] = rounded(reference, sum);
    }
}

/* One token's errors are a small sample, so `earlier` has those of all tokens so far, by router. */
static bool routes_are_clear(const struct reference *exact, const struct reference *coarse,
                             uint32_t experts, struct errors *earlier)
{
    for (uint32_t i = 0; i < exact->route_count; i++) {
        struct errors errors = {0};
        for (uint32_t expert = 0; expert < experts; expert++) {
            double error = coarse->routes[i].keys[expert] - exact->routes[i].keys[expert];
            errors_add(&errors, error, expert);
            errors_add(&earlier[i], error, expert);
        }
        double rms = fmax(errors_rms(&errors), errors_rms(&earlier[i]));
        if (exact->routes[i].margin < fmax(CLEAR_MARGIN * rms, FLOAT32_TOLERANCE))
            return false;
    }
    return true;
}

void reference_avoid_ties(const struct toy *toy, int32_t *tokens, uint32_t count,
                          struct rounding rounding)
{
    const struct toy_experts *experts = &toy->design.experts;
    if (experts->routing.experts == 0 || experts->logit_levels)
        return;
    struct reference *exact = reference_new(toy, count, (struct rounding){0});
    struct reference *coarse = reference_new(toy, count, rounding);
    struct errors earlier[TOY_LAYERS] = {0};
    uint32_t vocabulary = toy->shape.vocabulary;
    for (uint32_t at = 0, tries = 0; at < count;) {
        reference_step(exact, at, tokens[at]);
        reference_step(coarse, at, tokens[at]);
        if (routes_are_clear(exact, coarse, experts->routing.experts, earlier)) {
            at++;
            tries = 0;
            continue;
        }
        if (++tries == vocabulary)
            cr_assert_fail("%s: no token is routed clearly at position %u", toy->design.name, at);
        tokens[at] = (tokens[at] + 1) % (int32_t)vocabulary;
        tokens[at] += tokens[at] == TOY_POISON;
    }
    reference_free(coarse);
    reference_free(exact);
}
