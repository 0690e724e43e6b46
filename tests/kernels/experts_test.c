/* Experts in every format and at any number of rows, and the corners of routing. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/format.h"
#include "tests/kernels/repeated.h"

enum {
    MANY_ROWS = 700, /* enough that some experts get more than 256 */
};

/* Name, hidden, heads, KV heads, head size, MLP, vocabulary, stored, CPU and GPU lengths. */
static const struct toy_design shapes[] = {
    {"odd widths", 139, 1, 1, 64, 0, 48, DTYPE_FLOAT16, 20, 40, .score_gain = 0.25F,
     .experts = {{4, 2, SCORING_SOFTMAX, .normalizes = true}, 37, .biases = true}},
    {"widths of 32s", 160, 1, 1, 64, 0, 48, DTYPE_BFLOAT16, 0, 40, .score_gain = 0.25F,
     .activation = ACTIVATION_CLAMPED_SILU,
     .experts = {{5, 2, SCORING_SOFTMAX, .normalizes = true}, 288, .biases = true}},
    {"widths of 128s", 384, 1, 1, 64, 8, 48, DTYPE_BFLOAT16, 0, 30, .score_gain = 0.25F,
     .experts = {{3, 2, SCORING_SOFTMAX, .normalizes = true}, 256, .skips = {false, true}}},
};

static const struct toy_format *format_at(size_t index)
{
    return index < toy_format_count ? &toy_formats[index]
                                    : &toy_expert_formats[index - toy_format_count];
}

static size_t format_count(void)
{
    return toy_format_count + toy_expert_format_count;
}

static void format_check(const struct target *target, size_t index)
{
    const struct toy_format *format = format_at(index);
    for (size_t i = 0; i < COUNT_OF(shapes) && target_length(target, &shapes[i]); i++) {
        struct toy_design design = shapes[i];
        design.stored = format->is_random ? target->dtype : design.stored;
        struct toy *toy = harness_toy(target, &design);
        for (uint32_t weight = 0; weight < toy->weight_count; weight++) {
            if (toy->weights[weight].is_expert)
                format_apply(format, toy, weight);
        }
        char name[160];
        snprintf(name, sizeof name, "%s, %s", format->name, design.name);
        repeated_check(target, toy, name, target_is_gpu(target) ? MANY_ROWS : 0);
    }
}

TARGET_TEST(experts_in_each_format_are_right_at_any_rows)
{
    target_check_each(target, format_check, 0, format_count());
}

TARGET_TEST(experts_of_mixed_formats_are_right_at_any_rows)
{
    struct toy_design design = shapes[0];
    design.experts.routing = (struct routing){24, 6, SCORING_SIGMOID, .normalizes = true};
    design.hidden = 72;
    struct toy *toy = harness_toy(target, &design);
    for (uint32_t weight = 0; weight < toy->weight_count; weight++) {
        const struct toy_format *format = format_at(weight % format_count());
        if (toy->weights[weight].is_expert && !format->is_random &&
            format->family != FORMAT_ROUNDED)
            format_apply(format, toy, weight);
    }
    repeated_check(target, toy, "mixed formats", target_is_gpu(target) ? MANY_ROWS : 100);
}

/* Their sums wrap a GPU's pipeline of loads, and span a CPU's chunks. The second's rows are also
 * too long for a GPU to route in one kernel. The third gives each SM several tiles. */
static const struct toy_design wide_shapes[] = {
    {"wide experts", 1160, 1, 1, 64, 8, 48, DTYPE_BFLOAT16, 0, 20, .score_gain = 0.25F,
     .experts = {{3, 2, SCORING_SOFTMAX, .normalizes = true}, 712, .skips = {false, true}}},
    {"wide rows", 5640, 1, 1, 8, 8, 48, DTYPE_BFLOAT16, 20, 20, .score_gain = 0.25F,
     .experts = {{3, 2, SCORING_SOFTMAX, .normalizes = true}, 16, .skips = {false, true}}},
    {"many tiles", 896, 1, 1, 8, 8, 48, DTYPE_BFLOAT16, 0, 20, .score_gain = 0.25F,
     .experts = {{40, 4, SCORING_SOFTMAX, .normalizes = true}, 264, .skips = {false, true}}},
};

static void wide_check(const struct target *target, size_t index)
{
    const struct toy_design *design = &wide_shapes[index];
    if (target_length(target, design))
        repeated_check(target, harness_toy(target, design), design->name,
                       target_is_gpu(target) ? MANY_ROWS : 0);
}

TARGET_TEST(experts_that_are_wide_are_right_at_any_rows)
{
    target_check_each(target, wide_check, 0, COUNT_OF(wide_shapes));
}

/* A routing is its experts, picks, scoring, whether it normalizes, its groups and the best. */
static const struct toy_experts tied[] = {
    {{6, 2, SCORING_SOFTMAX, .normalizes = true}, 40, .logit_levels = 1},
    {{70, 4, SCORING_SOFTMAX, .normalizes = false}, 16, .logit_levels = 3},
    {{48, 3, SCORING_SIGMOID, true, 12, 2}, 16, .logit_levels = 3},
    {{MAX_EXPERTS, MAX_PICKS, SCORING_SIGMOID, true, MAX_EXPERT_GROUPS, 8},
     8,
     .skips = {true, false},
     .logit_levels = 3},
};

static bool route_has(const struct reference_route *route, uint32_t picks, uint32_t expert)
{
    for (uint32_t i = 0; i < picks; i++) {
        if (route->experts[i] == expert)
            return true;
    }
    return false;
}

/* Puts NaN in each expert that no row should pick. */
static void unpicked_poison(struct toy *toy)
{
    const struct routing *routing = &toy->design.experts.routing;
    struct reference *reference = reference_new(toy, 1, (struct rounding){0});
    reference_step(reference, 0, 0);
    const struct reference_route *route = reference->routes;
    for (uint32_t layer = 0; layer < TOY_LAYERS; layer++) {
        if (!toy_has_experts(toy, layer))
            continue;
        cr_assert(route->margin == 0, "of %u experts, no tie decides", routing->experts);
        for (uint32_t expert = 0; expert < routing->experts; expert++) {
            if (!route_has(route, routing->picks, expert))
                toy_set(toy, toy_expert(toy, layer, TOY_DOWN, expert), 0, 0, NAN);
        }
        route++;
    }
    reference_free(reference);
}

static struct toy_design small_design(struct toy_experts experts)
{
    return (struct toy_design){
        "small",           32, 1, 1, 64, 8, 48, DTYPE_FLOAT16, 20, 40, .score_gain = 0.25F,
        .experts = experts};
}

static void tie_check(const struct target *target, size_t index)
{
    struct toy_design design = small_design(tied[index]);
    struct toy *toy = harness_toy(target, &design);
    unpicked_poison(toy);
    char name[64];
    snprintf(name, sizeof name, "ties among %u experts", tied[index].routing.experts);
    repeated_check(target, toy, name, target_is_gpu(target) || index == 0 ? MANY_ROWS : 0);
}

TARGET_TEST(experts_that_tie_lose_to_the_lower_which_get_every_row)
{
    target_check_each(target, tie_check, 0, COUNT_OF(tied));
}

/* Launches the first `rows` tokens, and samples each from `first_sampled` on. */
static void prefix_launch(struct harness *harness, const int32_t *tokens, uint32_t rows,
                          uint32_t first_sampled)
{
    harness_begin(harness);
    if (rows)
        harness_add_span(harness, 0, 0, tokens, rows);
    for (uint32_t row = first_sampled; row < rows; row++)
        harness_add_sample(harness, row)->given_token = 0;
    harness_launch(harness);
}

static const float bad_logits[] = {NAN, INFINITY, -INFINITY};

/* Even an expert that would never be picked spoils the row. */
static void bad_logit_check(const struct target *target, size_t index)
{
    enum {
        ROWS = 20,
        PICKS = 3
    };
    static const struct routing routings[] = {{40, PICKS, SCORING_SOFTMAX, .normalizes = true},
                                              {40, PICKS, SCORING_SIGMOID, false, 4, 2}};
    float logit = bad_logits[index % COUNT_OF(bad_logits)];
    struct toy_design design = small_design(
        (struct toy_experts){routings[index / COUNT_OF(bad_logits)], 8, .router_bias = true});
    struct toy *toy = harness_toy(target, &design);
    toy_tensor_set(toy, &toy->weights[toy_extra(toy, 0, TOY_ROUTER)].biases[0], 0, 37, logit);
    int32_t *tokens = toy_tokens(toy, ROWS, 0);
    struct harness harness;
    harness_open(
        &harness, target, toy,
        (struct harness_options){.max_context = ROWS, .max_batch = 1, .step_tokens = ROWS});
    for (uint32_t rows = 1; rows <= ROWS; rows += ROWS - 1) {
        prefix_launch(&harness, tokens, rows, 0);
        const struct plan_result *results = harness_wait(&harness);
        for (uint32_t row = 0; row < rows; row++)
            cr_expect_eq(results[row].token, PLAN_TOKEN_NOT_FINITE, "%g, row %u of %u", logit, row,
                         rows);
        uint32_t read = harness.device->experts_read;
        cr_expect(read >= TOY_LAYERS * PICKS && read <= TOY_LAYERS * PICKS * rows,
                  "with %g, %u rows read %u experts", logit, rows, read);
    }
    harness_close(&harness);
    free(tokens);
    toy_free(toy);
}

TARGET_TEST(experts_pass_on_a_logit_that_is_not_finite)
{
    target_check_each(target, bad_logit_check, 0, 2 * COUNT_OF(bad_logits));
}

/* The last layer's experts see only the sampled rows. */
static uint32_t picked_count(const struct toy *toy, const int32_t *tokens, uint32_t rows,
                             uint32_t first_sampled)
{
    struct reference *reference = reference_new(toy, rows, (struct rounding){0});
    bool is_picked[TOY_LAYERS][MAX_EXPERTS] = {0};
    uint32_t count = 0;
    for (uint32_t row = 0; row < rows; row++) {
        reference_step(reference, row, tokens[row]);
        for (uint32_t layer = 0; layer < TOY_LAYERS - (row < first_sampled); layer++) {
            for (uint32_t i = 0; i < toy->design.experts.routing.picks; i++) {
                uint32_t expert = reference->routes[layer].experts[i];
                count += !is_picked[layer][expert];
                is_picked[layer][expert] = true;
            }
        }
    }
    reference_free(reference);
    return count;
}

TARGET_TEST(experts_read_are_those_that_a_steps_own_rows_picked)
{
    enum {
        ROWS = 37
    };
    static const struct {
        uint32_t rows, first_sampled;
    } steps[] = {{ROWS, 0}, {1, 0},           {17, 0}, {3, 0}, {0, 0},
                 {9, 0},    {ROWS, ROWS - 3}, {5, 5},  {5, 4}};
    struct toy_design design = small_design(
        (struct toy_experts){{64, 2, SCORING_SOFTMAX, .normalizes = true}, .width = 8});
    struct toy *toy = harness_toy(target, &design);
    int32_t *tokens = toy_tokens(toy, ROWS, 0);
    reference_avoid_ties(toy, tokens, ROWS, harness_rounding(target, toy));
    struct harness harness;
    harness_open(
        &harness, target, toy,
        (struct harness_options){.max_context = ROWS, .max_batch = 1, .step_tokens = ROWS});
    prefix_launch(&harness, tokens, steps[0].rows, steps[0].first_sampled);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (i + 1 < COUNT_OF(steps)) /* two steps are in flight */
            prefix_launch(&harness, tokens, steps[i + 1].rows, steps[i + 1].first_sampled);
        uint32_t expected = picked_count(toy, tokens, steps[i].rows, steps[i].first_sampled);
        harness_wait(&harness);
        cr_expect(harness.device->experts_read == expected,
                  "%u rows, sampled from row %u, read %u experts and not %u", steps[i].rows,
                  steps[i].first_sampled, harness.device->experts_read, expected);
    }
    harness_close(&harness);
    free(tokens);
    toy_free(toy);
}
