/* A small plan that uses every array, and the limits that it keeps to. */
#pragma once

#include "actors/limits.h"

enum {
    VOCABULARY = 50,
};

static const struct limits limits = {
    {.block_size = 4,
     .max_context = 16,
     .max_batch = 2,
     .step_tokens = 8,
     .max_samples = 3,
     .max_biases = 2,
     .mask_words = 9,
     .caches = {1, {WINDOW_WHOLE}}},
    .kv_blocks = 6,
    .swap_blocks = 1,
    .ranks = 1,
};

static const struct plan example = {
    .copies = (struct plan_copy[]){{5, 0, true}},
    .spans = (struct plan_span[]){{1, 6, 0, 1, 0}, {0, 0, 1, 3, 2}},
    .tokens = (int32_t[]){PLAN_TOKEN_FROM_SLOT, 7, 8, 49},
    .blocks = (uint32_t[]){3, 0, 4},
    .samples =
        (struct plan_sample[]){{.row = 0, 1, PLAN_TOKEN_DRAWN, .bias_count = 1, .is_masked = true},
                               {.row = 3, 0, 9, .history_count = 2}},
    .biases = (troupe_logit_bias[]){{3, -1}},
    .masks = (uint32_t[9]){0x28},
    .history = (int32_t[]){1, 2},
    .copy_count = 1,
    .span_count = 2,
    .token_count = 4,
    .block_count = 3,
    .sample_count = 2,
    .bias_count = 1,
    .mask_word_count = 9,
    .history_count = 2,
};
