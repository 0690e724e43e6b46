/* A scheduler that is just large enough to test a device. */
#include "tests/kernels/sequences.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"

struct sequences sequences_new(const struct target *target, const struct toy *toy, uint32_t count)
{
    static const uint32_t awkward[] = {65, 1, 17, 3, 16, 2, 257, 64, 129, 256, 63, 300, 33};
    struct sequences sequences = {.count = count};
    uint32_t longest = target_length(target, &toy->design);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t length = i ? MIN(awkward[(i - 1) % COUNT_OF(awkward)], longest - 1) : longest;
        sequences.lengths[i] = length;
        sequences.tokens[i] = toy_tokens(toy, length + 1, i);
        sequences.results[i] = calloc(length, sizeof *sequences.results[i]);
        cr_assert(sequences.results[i]);
    }
    return sequences;
}

void sequences_free(struct sequences *sequences)
{
    for (uint32_t i = 0; i < sequences->count; i++) {
        free(sequences->tokens[i]);
        free(sequences->results[i]);
    }
}

static uint32_t chunk_choose(struct schedule schedule, uint32_t step, uint32_t slot)
{
    uint64_t bits = draw_bits(step, slot);
    if (schedule.chunk)
        return schedule.chunk;
    return bits % 2 ? 1 : 1 + bits / 2 % 70;
}

/* Gives a different sequence the first place each time. */
static void step_fill(const struct sequences *sequences, struct harness *harness,
                      struct schedule schedule, uint32_t *positions)
{
    const struct plan *plan = harness_begin(harness);
    for (uint32_t i = 0; i < sequences->count && plan->span_count < schedule.batch; i++) {
        uint32_t slot = (harness->launched + i) % sequences->count;
        uint32_t position = positions[slot];
        uint32_t count = chunk_choose(schedule, harness->launched, slot);
        count = MIN(count, sequences->lengths[slot] - position);
        count = MIN(count, harness->config.limits.step_tokens - plan->token_count);
        if (count)
            harness_add_span(harness, slot, position, sequences->tokens[slot] + position, count);
        for (uint32_t offset = 0; offset < count; offset++) {
            if ((position + offset) % schedule.sample_every)
                continue;
            struct plan_sample *sample = harness_add_sample(harness, offset);
            sample->given_token = sequences->tokens[slot][position + offset + 1];
            sample->top_logprobs = SEQUENCE_TOP_LOGPROBS;
        }
        positions[slot] += count;
    }
}

void sequences_run(struct sequences *sequences, struct harness *harness, struct schedule schedule)
{
    uint32_t positions[MAX_SEQUENCES] = {0};
    for (uint32_t i = 0; i < sequences->count; i++)
        memset(sequences->results[i], 0xFF, sequences->lengths[i] * sizeof *sequences->results[i]);
    for (;;) {
        step_fill(sequences, harness, schedule, positions);
        const struct plan *plan = &harness->step->plan;
        if (plan->span_count == 0)
            return;
        const struct plan_result *results = harness_run(harness);
        const struct plan_span *span = plan->spans;
        for (uint32_t i = 0; i < plan->sample_count; i++) {
            while (span->slot != plan->samples[i].slot)
                span++;
            uint32_t position = span->position + plan->samples[i].row - span->first_token;
            sequences->results[span->slot][position] = results[i];
        }
    }
}

bool results_identical(const struct plan_result *a, const struct plan_result *b, uint32_t top_count)
{
    size_t size = offsetof(struct plan_result, top) + top_count * sizeof *a->top;
    return a->token >= 0 && isfinite(a->logprob) && memcmp(a, b, size) == 0;
}
