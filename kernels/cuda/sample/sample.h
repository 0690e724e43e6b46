/* Launchers of the sampler's kernels. */
#pragma once

#include "kernels/cuda/sample/scratch.h"
#include "kernels/cuda/stream.h"

EXTERN_C_BEGIN

struct sampler {
    const struct plan_sample *samples;
    const struct step_row *rows;
    const troupe_logit_bias *biases;
    const uint32_t *masks;
    const float *logits;
    uint32_t *counts; /* [slot][vocabulary]: times in the output, and a top bit for the prompt */
    int32_t *last_tokens;
    struct split_summary *splits;
    struct filter_search *searches;
    struct plan_result *results;
    uint32_t vocabulary;
    uint32_t drawable_tokens;
    uint32_t width;
    uint32_t split_count;
};

enum filter {
    FILTER_TOP_K,
    FILTER_TOP_P,
};

/* Rebuilds one slot's counts. */
void history_launch(const struct stream *stream, struct sampler sampler, const int32_t *history,
                    const struct plan_sample *sample);
/* `samples` is the host's copy, which shows which kernels can be skipped. */
void sampler_launch(const struct stream *stream, struct sampler sampler,
                    const struct plan_sample *samples, uint32_t count);
void top_p_shortcut_launch(const struct stream *stream, struct sampler sampler, uint32_t count);
void filter_launch(const struct stream *stream, struct sampler sampler, enum filter filter,
                   uint32_t count);

EXTERN_C_END
