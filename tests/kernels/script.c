/* A scheduler that is just large enough to test a device. */
#include "tests/kernels/script.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"

struct script script_new(const struct target *target, const struct toy *toy, uint32_t count)
{
    static const uint32_t awkward[] = {65, 1, 17, 3, 16, 2, 257, 64, 129, 256, 63, 300, 33};
    struct script script = {.count = count};
    uint32_t longest = target_length(target, &toy->design);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t length = i ? MIN(awkward[(i - 1) % COUNT_OF(awkward)], longest - 1) : longest;
        script.lengths[i] = length;
        script.tokens[i] = toy_tokens(toy, length + 1, i);
        script.results[i] = calloc(length, sizeof *script.results[i]);
        cr_assert(script.results[i]);
    }
    return script;
}

void script_free(struct script *script)
{
    for (uint32_t i = 0; i < script->count; i++) {
        free(script->tokens[i]);
        free(script->results[i]);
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
static void step_fill(const struct script *script, struct rig *rig, struct schedule schedule,
                      uint32_t *positions)
{
    const struct plan *plan = rig_begin(rig);
    for (uint32_t i = 0; i < script->count && plan->span_count < schedule.batch; i++) {
        uint32_t slot = (rig->launched + i) % script->count;
        uint32_t position = positions[slot];
        uint32_t count = chunk_choose(schedule, rig->launched, slot);
        count = MIN(count, script->lengths[slot] - position);
        count = MIN(count, rig->config.limits.step_tokens - plan->token_count);
        if (count)
            rig_add_span(rig, slot, position, script->tokens[slot] + position, count);
        for (uint32_t offset = 0; offset < count; offset++) {
            if ((position + offset) % schedule.sample_every)
                continue;
            struct plan_sample *sample = rig_add_sample(rig, offset);
            sample->given_token = script->tokens[slot][position + offset + 1];
            sample->top_logprobs = SCRIPT_TOP_LOGPROBS;
        }
        positions[slot] += count;
    }
}

void script_run(struct script *script, struct rig *rig, struct schedule schedule)
{
    uint32_t positions[SCRIPT_MAX_SEQUENCES] = {0};
    for (uint32_t i = 0; i < script->count; i++)
        memset(script->results[i], 0xFF, script->lengths[i] * sizeof *script->results[i]);
    for (;;) {
        step_fill(script, rig, schedule, positions);
        const struct plan *plan = &rig->step->plan;
        if (plan->span_count == 0)
            return;
        const struct plan_result *results = rig_run(rig);
        const struct plan_span *span = plan->spans;
        for (uint32_t i = 0; i < plan->sample_count; i++) {
            while (span->slot != plan->samples[i].slot)
                span++;
            uint32_t position = span->position + plan->samples[i].row - span->first_token;
            script->results[span->slot][position] = results[i];
        }
    }
}

bool results_identical(const struct plan_result *a, const struct plan_result *b, uint32_t top_count)
{
    size_t size = offsetof(struct plan_result, top) + top_count * sizeof *a->top;
    return a->token >= 0 && isfinite(a->logprob) && memcmp(a, b, size) == 0;
}
