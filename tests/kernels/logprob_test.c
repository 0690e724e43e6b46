/* What a result reports beside its token, and what it leaves in the slot. */
#include <math.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/fixed_logits.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/sequences.h"

static bool logprob_is_close(float got, double expected)
{
    return fabs(got - expected) <= 2e-5 + 2e-7 * fabs(expected);
}

/* The likeliest drawable token that ranks below `after`; the lower id wins a tie. */
static int32_t next_likeliest(const double *logprobs, uint32_t drawable, int32_t after)
{
    int32_t best = -1;
    for (int32_t token = 0; token < (int32_t)drawable; token++) {
        bool below = after < 0 || logprobs[token] < logprobs[after] ||
                     (logprobs[token] == logprobs[after] && token > after);
        if (below && (best < 0 || logprobs[token] > logprobs[best]))
            best = token;
    }
    return best;
}

static void result_check(const struct fixed_logits *fixed, enum logit_row row,
                         const double *logprobs, const struct plan_sample *sample,
                         const struct plan_result *result)
{
    int32_t token = sample->given_token == PLAN_TOKEN_DRAWN ? 3 : sample->given_token;
    cr_expect(result->token == token && logprob_is_close(result->logprob, logprobs[token]),
              "vocabulary %u, logit row %d: token %d at %.7g, not %d at %.7g", fixed->vocabulary,
              row, result->token, result->logprob, token, logprobs[token]);
    token = -1;
    for (uint32_t i = 0; i < sample->top_logprobs; i++) {
        token = next_likeliest(logprobs, fixed->drawable, token);
        troupe_logprob top = result->top[i];
        if (top.token != token || !logprob_is_close(top.logprob, logprobs[token])) {
            cr_expect_fail("vocabulary %u, logit row %d, top %u of %u: %d at %.7g, not %d at %.7g",
                           fixed->vocabulary, row, i + 1, sample->top_logprobs, top.token,
                           top.logprob, token, logprobs[token]);
            return;
        }
    }
}

static void row_check(struct fixed_logits *fixed, enum logit_row row)
{
    double *logprobs = calloc(fixed->vocabulary, sizeof *logprobs);
    cr_assert(logprobs);
    for (uint32_t token = 0; token < fixed->vocabulary; token++)
        logprobs[token] = fixed_logits_at(fixed, row, token);
    reference_log_softmax(logprobs, fixed->vocabulary);

    /* A bias forces the draw, and neither it nor the temperature may show in the logprobs. */
    struct plan *plan = harness_begin(&fixed->harness);
    plan->biases[plan->bias_count++] = (troupe_logit_bias){3, 2000};
    struct plan_sample *sample = fixed_logits_add(fixed, 0, row);
    sample->bias_count = 1;
    sample->temperature = 0.5F;
    sample->top_logprobs = TROUPE_MAX_TOP_LOGPROBS;
    sample = fixed_logits_add(fixed, 1, row);
    sample->given_token = (int32_t)fixed->vocabulary - 1;
    sample->top_logprobs = 1;
    fixed_logits_add(fixed, 2, row)->given_token = 0;

    const struct plan_result *results = harness_run(&fixed->harness);
    for (uint32_t i = 0; i < plan->sample_count; i++)
        result_check(fixed, row, logprobs, &plan->samples[i], &results[i]);
    free(logprobs);
}

TARGET_TEST(logprobs_come_from_the_raw_logits)
{
    static const uint32_t vocabularies[] = {25, 50021};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        struct fixed_logits fixed;
        fixed_logits_make(&fixed, target, vocabularies[i]);
        fixed_logits_open(&fixed, target);
        for (enum logit_row row = 0; row < LOGIT_ROW_COUNT; row++) {
            if (row != LOGITS_POISONED)
                row_check(&fixed, row);
        }
        fixed_logits_close(&fixed);
    }
}

/* The last token shows in which row of logits it leads to. */
static void last_token_expect(struct fixed_logits *fixed, int32_t token, const char *when)
{
    harness_begin(&fixed->harness);
    fixed_logits_add(fixed, 0, PLAN_TOKEN_FROM_SLOT)->given_token = 0;
    fixed_logits_add(fixed, 1, token)->given_token = 0;
    const struct plan_result *results = harness_run(&fixed->harness);
    cr_expect(results_identical(&results[0], &results[1], 0), "%s, the slot's last token is not %d",
              when, token);
}

static void last_token_check(const struct target *target)
{
    struct fixed_logits fixed;
    fixed_logits_make(&fixed, target, 41);
    fixed_logits_open(&fixed, target);
    struct plan *plan = harness_begin(&fixed.harness);
    plan->biases[plan->bias_count++] = (troupe_logit_bias){LOGITS_TIED, 100};
    fixed_logits_add(&fixed, 0, LOGITS_FLAT)->bias_count = 1;
    harness_run(&fixed.harness);
    last_token_expect(&fixed, LOGITS_TIED, "after a draw");
    last_token_expect(&fixed, LOGITS_TIED, "after a given token");

    harness_begin(&fixed.harness);
    fixed_logits_add(&fixed, 0, TOY_POISON)->temperature = 1;
    fixed_logits_add(&fixed, 1, TOY_POISON)->given_token = 2;
    const struct plan_result *results = harness_run(&fixed.harness);
    cr_expect(results[0].token == PLAN_TOKEN_NOT_FINITE, "NaN drew %d", results[0].token);
    cr_expect(results[1].token == PLAN_TOKEN_NOT_FINITE, "NaN scored %d", results[1].token);
    last_token_expect(&fixed, 0, "after NaN");
    fixed_logits_close(&fixed);
}

static void one_bad_logit_check(const struct target *target, uint32_t token, float logit)
{
    struct fixed_logits fixed;
    fixed_logits_make(&fixed, target, 1031);
    toy_set(fixed.toy, TOY_HEAD, token, LOGITS_BROAD, logit);
    fixed_logits_open(&fixed, target);
    harness_begin(&fixed.harness);
    fixed_logits_add(&fixed, 0, LOGITS_BROAD);
    int32_t drawn = harness_run(&fixed.harness)->token;
    cr_expect(drawn == PLAN_TOKEN_NOT_FINITE, "with %g at %u, drew %d", logit, token, drawn);
    fixed_logits_close(&fixed);
}

TARGET_TEST(only_finite_draws_reach_the_slot)
{
    last_token_check(target);
    one_bad_logit_check(target, 0, INFINITY);
    one_bad_logit_check(target, 517, -INFINITY);
    one_bad_logit_check(target, 1030, NAN);
}
