/* Sequences with known tokens, and the many ways to cut them into steps. */
#pragma once

#include "tests/kernels/harness.h"

enum {
    MAX_SEQUENCES = 72,
    SEQUENCE_TOP_LOGPROBS = 5,
};

/* Sequence i runs in slot i. */
struct sequences {
    uint32_t count;
    uint32_t lengths[MAX_SEQUENCES];
    int32_t *tokens[MAX_SEQUENCES]; /* one more than the length: the last is only scored */
    /* After each token: the next one's logprob, and the top ones. */
    struct plan_result *results[MAX_SEQUENCES];
};

struct schedule {
    const char *name;
    uint32_t chunk;        /* the most tokens in a span; 0 varies it, down to single tokens */
    uint32_t batch;        /* the most spans in a step */
    uint32_t sample_every; /* positions that it does not divide get no result */
};

/* The design's longest sequence for the target, and then shorter ones, `count` in all. */
struct sequences sequences_new(const struct target *target, const struct toy *toy, uint32_t count);
void sequences_free(struct sequences *sequences);
void sequences_run(struct sequences *sequences, struct harness *harness, struct schedule schedule);

/* Whether the token, its logprob and the first `top_count` of the top ones have the same bits. */
bool results_identical(const struct plan_result *a, const struct plan_result *b,
                       uint32_t top_count);
