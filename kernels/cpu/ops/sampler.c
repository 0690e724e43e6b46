/* Gives each row of logits to one thread. */
#include "kernels/cpu/ops/sampler.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/ops/filters.h"
#include "runtime/integer.h"

/* This bit of a count marks a token of the prompt. The other bits say how often the token is in the
 * output. */
#define IN_PROMPT (UINT32_C(1) << 31)

struct sampler {
    uint32_t vocabulary;
    struct rows values;           /* for each thread, the logits as a draw sees them */
    struct candidate *candidates; /* for each thread, one for each drawable token */
    uint32_t *counts;             /* for each slot, one for each token */
    bool *has_counts;             /* a slot's counts stay untouched until it needs them */
};

struct sample_job {
    const struct cpu *cpu;
    struct rows logits;
    float soft_cap;
    const struct plan_sample *samples;
    struct plan_result *results;
    uint32_t count;
};

struct sampler *sampler_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    const struct device_limits *limits = &cpu->config.limits;
    size_t vocabulary = program_vocabulary(cpu->config.program);
    size_t drawable = cpu->config.drawable_tokens;
    size_t threads = cpu->config.threads;
    struct sampler *sampler = workspace_new(workspace, 1, sizeof *sampler);
    if (!sampler)
        return NULL;
    sampler->vocabulary = vocabulary;
    sampler->values = workspace_rows(workspace, threads, drawable);
    sampler->candidates = workspace_new(workspace, threads * drawable, sizeof(struct candidate));
    sampler->counts = workspace_new(workspace, limits->max_batch * vocabulary, sizeof(uint32_t));
    sampler->has_counts = workspace_new(workspace, limits->max_batch, sizeof(bool));
    if (sampler->has_counts)
        memset(sampler->has_counts, 0, limits->max_batch * sizeof(bool));
    return sampler;
}

/* The slot's counts, rebuilt first if the sample says so. */
static uint32_t *counts_prepare(const struct cpu *cpu, const struct plan_sample *sample)
{
    const struct sampler *sampler = cpu->sampler;
    size_t vocabulary = cpu->sampler->vocabulary;
    uint32_t *counts = sampler->counts + sample->slot * vocabulary;
    if (sample->history_count || !sampler->has_counts[sample->slot])
        memset(counts, 0, vocabulary * sizeof *counts);
    sampler->has_counts[sample->slot] = true;
    for (uint32_t i = 0; i < sample->history_count; i++) {
        int32_t token = cpu->step.plan->history[sample->first_history + i];
        if (i < sample->history_prompt_count)
            counts[token] |= IN_PROMPT;
        else
            counts[token]++;
    }
    return counts;
}

static void logits_penalize(float *logits, const uint32_t *counts, uint32_t tokens,
                            const struct plan_sample *sample)
{
    for (uint32_t token = 0; token < tokens; token++) {
        if (!counts[token])
            continue;
        float logit = logits[token];
        logit = logit > 0 ? logit / sample->repetition_penalty : logit * sample->repetition_penalty;
        uint32_t count = counts[token] & ~IN_PROMPT;
        if (count)
            logit -= sample->frequency_penalty * (float)count + sample->presence_penalty;
        logits[token] = logit;
    }
}

static void logits_mask(float *logits, const uint32_t *mask, uint32_t tokens)
{
    for (uint32_t token = 0; token < tokens; token++)
        logits[token] = mask[token / 32] >> token % 32 & 1 ? logits[token] : -INFINITY;
}

/* Lists the largest logits, which the caller turns into logprobs. The search skips every logit that
 * does not beat the last in the list. */
static void top_list(const struct simd *simd, const float *logits, uint32_t tokens,
                     troupe_logprob *top, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        top[i] = (troupe_logprob){0, -INFINITY};
    for (uint32_t token = 0; count; token++) {
        token = simd->find(logits, token, tokens, nextafterf(top[count - 1].logprob, INFINITY));
        if (token == tokens)
            return;
        uint32_t place = count - 1;
        for (; place > 0 && top[place - 1].logprob < logits[token]; place--)
            top[place] = top[place - 1];
        top[place] = (troupe_logprob){(int32_t)token, logits[token]};
    }
}

/* Works on a copy of the logits, because the result needs the raw logit of the drawn token. */
static int32_t token_draw(const struct cpu *cpu, const struct plan_sample *sample,
                          const float *logits, const uint32_t *counts, uint32_t thread)
{
    uint32_t drawable = cpu->config.drawable_tokens;
    float *values = rows_at(cpu->sampler->values, thread);
    memcpy(values, logits, drawable * sizeof *values);
    for (uint32_t i = 0; i < sample->bias_count; i++) {
        troupe_logit_bias bias = cpu->step.plan->biases[sample->first_bias + i];
        if ((uint32_t)bias.token < drawable)
            values[bias.token] += bias.bias;
    }
    if (sample->is_masked)
        logits_mask(values, cpu->step.plan->masks + sample->first_mask_word, drawable);
    if (counts)
        logits_penalize(values, counts, drawable, sample);
    struct candidate *candidates = cpu->sampler->candidates + (size_t)thread * drawable;
    return filter_and_draw(cpu->simd, sample, values, drawable, candidates);
}

static bool sample_draws(const struct plan_sample *sample)
{
    return sample->given_token == PLAN_TOKEN_DRAWN;
}

static void sample_run(const struct sample_job *job, uint32_t index, uint32_t thread)
{
    const struct cpu *cpu = job->cpu;
    const struct simd *simd = cpu->simd;
    const struct plan_sample *sample = &job->samples[index];
    struct plan_result *result = &job->results[index];
    float *logits = rows_at(job->logits, index);
    if (sample->draft_number && result[-1].token != cpu->step.plan->tokens[sample->row]) {
        *result = (struct plan_result){.token = PLAN_TOKEN_REJECTED};
        return;
    }
    uint32_t vocabulary = cpu->sampler->vocabulary;
    bool draws = sample_draws(sample);
    uint32_t *counts = draws && sample->penalized ? counts_prepare(cpu, sample) : NULL;

    if (job->soft_cap != 0)
        simd->soft_cap(logits, job->soft_cap, vocabulary);
    if (!simd->all_finite(logits, vocabulary)) {
        *result = (struct plan_result){.token = PLAN_TOKEN_NOT_FINITE};
        if (draws)
            cpu->last_tokens[sample->slot] = 0;
        return;
    }
    result->token = draws ? token_draw(cpu, sample, logits, counts, thread) : sample->given_token;
    if (draws)
        cpu->last_tokens[sample->slot] = result->token;
    if (counts)
        counts[result->token]++;

    float largest = simd->maximum(logits, vocabulary);
    double log_total = largest + log(simd->exp_sum(logits, vocabulary, largest));
    result->logprob = (float)(logits[result->token] - log_total);
    top_list(simd, logits, cpu->config.drawable_tokens, result->top, sample->top_logprobs);
    for (uint32_t i = 0; i < sample->top_logprobs; i++)
        result->top[i].logprob = (float)(result->top[i].logprob - log_total);
}

/* A draw changes its slot, so the task of a slot's first draw does all of that slot's draws, in
 * order. A slot's samples are consecutive. */
static void sample_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct sample_job *job = context;
    const struct plan_sample *samples = job->samples;
    if (!sample_draws(&samples[task])) {
        sample_run(job, task, thread);
        return;
    }
    for (uint32_t i = task; i > 0 && samples[i - 1].slot == samples[task].slot; i--) {
        if (sample_draws(&samples[i - 1]))
            return;
    }
    for (uint32_t i = task; i < job->count && samples[i].slot == samples[task].slot; i++) {
        if (sample_draws(&samples[i]))
            sample_run(job, i, thread);
    }
}

void sampler_run(struct cpu *cpu, const struct op *op, struct range samples)
{
    struct sample_job job = {cpu,
                             cpu->values[op->in[0]],
                             op->soft_cap,
                             cpu->step.plan->samples + samples.first,
                             cpu->step.results + samples.first,
                             samples.count};
    thread_pool_run(cpu->thread_pool, sample_task, &job, samples.count);
}
