/* Launchers of the kernels that combine the ranks' parts of a collective. */
#pragma once

#include "kernels/cuda/stream.h"

EXTERN_C_BEGIN

/* target = (parts[0] + parts[1] + ...) * scale, added from the left, where each part is `count`
 * values. */
struct reduction {
    const float *parts;
    float *target;
    size_t count;
    uint32_t part_count;
    float scale;
};

/* Each rank's part is `count` values long. It starts with the padded rows of the logits for that
 * rank's share of the vocabulary. */
struct logit_concat {
    const float *parts;
    float *logits;
    size_t count;
    uint32_t ranks;
    uint32_t vocabulary;
};

/* With `adds`, the sum is added to the target. Otherwise it replaces the target. */
void reduce_launch(const struct stream *stream, struct reduction sum, bool adds);
void logit_concat_launch(const struct stream *stream, struct logit_concat concat, uint32_t rows);

EXTERN_C_END
