/* Launchers of the operations that treat each row alone. */
#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/stream.h"
#include "kernels/range.h"

EXTERN_C_BEGIN

struct embedding {
    const struct step_row *rows;
    const int32_t *last_tokens;
    const void *table;
    float *output;
    uint32_t width;
    struct range tokens; /* the token ids in this rank's table; any other gives zeros */
    float scale;
};

struct rms_norm {
    const float *input;
    const float *weight;
    const struct plan_sample *samples; /* the rows to take; NULL for all */
    void *output;
    uint32_t size;
    uint32_t width;
    float epsilon;
    float scale;
};

/* target[i] = source[samples[i].row] */
struct gather {
    const struct plan_sample *samples;
    const void *source;
    void *target;
    uint32_t row_bytes;
};

struct gating {
    const void *gate_up; /* two widths a row */
    const float *bias;   /* may be NULL */
    void *output;
    uint32_t width;
    enum activation activation;
};

void embedding_launch(const struct stream *stream, struct embedding embedding, uint32_t rows);
void norm_launch(const struct stream *stream, struct rms_norm norm, uint32_t rows);
void gather_launch(const struct stream *stream, struct gather gather, uint32_t count);
void activation_launch(const struct stream *stream, struct gating gating, uint32_t rows);
void bias_launch(const struct stream *stream, float *output, const float *bias, uint32_t width,
                 uint32_t rows);
void soft_cap_launch(const struct stream *stream, float *values, float cap, uint32_t width,
                     uint32_t rows);

EXTERN_C_END
