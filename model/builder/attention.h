/* A layer's attention, from its norm to its output projection. */
#pragma once

#include "model/builder/builder.h"

struct attention_options {
    bool has_qkv_bias;
    bool has_output_bias;
    bool has_head_norms; /* q_norm and k_norm */
    bool has_sinks;
    bool is_fused;        /* the checkpoint has qkv_proj */
    bool values_are_keys; /* this and the next are as in rope_variant */
    bool normalizes_values;
    bool skips_rope;
    struct rope_config *rope; /* NULL for the config's */
    struct heads heads;       /* zeroed for the config's */
    float score_scale;        /* 0 for 1 / sqrt(head size) */
    float soft_cap;
    /* These two are the arguments of window_of_layer. */
    uint32_t window;
    bool slides;
};

/* Returns attention(input_layernorm(residual)), in float32. */
value_id block_attention(struct builder *builder, value_id residual,
                         struct attention_options options);
