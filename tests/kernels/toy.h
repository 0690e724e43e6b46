/* A little model with seeded weights, held both as a device takes them and as plain floats. It is
 * a Llama, unless its design says otherwise. */
#pragma once

#include "kernels/device.h"

enum {
    TOY_LAYERS = 2,
    TOY_MAX_HEAD_SIZE = 512,
    TOY_POISON = 1, /* a token whose embedding is NaN, unless the head is tied */
};

enum toy_weights {
    TOY_STORED, /* seeded, and passed at an odd address */
    TOY_RANDOM, /* seeded, and left for the device to make */
    TOY_ZERO,   /* for the test to set */
};

/* Experts take the place of each layer's MLP. */
struct toy_experts {
    struct routing routing; /* zeroed for none */
    uint32_t width;
    float scale; /* of the routes; 0 for 1 */
    bool router_bias;
    bool choice_bias;
    bool own_scales;
    bool biases;
    bool keeps_mlp;         /* as a shared expert, or with post-norms as in Gemma 4 */
    bool skips[TOY_LAYERS]; /* the layers that have only an MLP */
    /* If this is not 0, the router's matrix is zero and its bias has this many different values. So
     * every row picks the same experts, and ties decide which. */
    uint32_t logit_levels;
};

struct toy_design {
    const char *name;
    uint32_t hidden;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t mlp;
    uint32_t vocabulary;
    enum dtype stored;
    uint32_t cpu_length; /* of the longest sequence to test */
    uint32_t gpu_length;
    bool qkv_bias;
    bool other_biases;
    bool tied_head;
    enum toy_weights weights;
    uint32_t windows[TOY_LAYERS];    /* 0 for the whole context */
    float score_gain;                /* 0 for the usual */
    const struct toy_format *format; /* of every matrix but the embedding; NULL for plain ones */
    bool head_norms;
    bool kv_is_fp8;
    bool is_scaled;   /* the embedding, each residual add and the logits each have a scale */
    bool skips_rope;  /* in the second layer */
    uint32_t repeats; /* how many more times the program runs its layers */

    struct heads second_heads; /* of the second layer; zeroed for the same as the first */
    float score_cap;
    uint32_t rope_width; /* 0 for the whole head */
    float rope_scale;    /* 0 for 1 */
    struct rope_variant ropes[TOY_LAYERS];
    bool sinks;

    bool post_norms; /* after attention and the MLP. Each layer's result is scaled too */
    enum activation activation;
    float logit_cap;
    struct toy_experts experts;
};

struct toy_columns {
    uint32_t first;
    uint32_t end;
};

struct toy_tensor {
    struct tensor tensor;
    char *storage;
    float *values; /* as the device will hold them; NULL for a bias that is absent */
    /* If the tensor began as zeros: for each row, a range outside which the columns are still
     * zero. */
    struct toy_columns *filled;
};

struct toy_weight {
    enum weight_kind kind;
    uint32_t part_count;
    uint32_t layer; /* or NO_LAYER */
    bool is_expert;
    bool rounds_to_fp8;
    bool is_fp8; /* all parts are FP8 alike, so inputs may be rounded too */
    struct toy_tensor parts[WEIGHT_MAX_PARTS];
    struct toy_tensor biases[WEIGHT_MAX_PARTS];
};

enum toy_role {
    TOY_ATTENTION_NORM,
    TOY_QKV,
    TOY_QUERY_NORM,
    TOY_KEY_NORM,
    TOY_OUTPUT,
    TOY_MLP_NORM,
    TOY_GATE_UP,
    TOY_DOWN,
    TOY_ROLES, /* a layer's weights start at layer * TOY_ROLES */
    TOY_EMBEDDING = TOY_LAYERS * TOY_ROLES,
    TOY_FINAL_NORM,
    TOY_HEAD, /* has no parts if it is tied */
    TOY_WEIGHTS,
};

/* A layer's weights that a Llama lacks. They follow the first TOY_WEIGHTS. */
enum toy_extra {
    TOY_SINKS,
    TOY_ATTENTION_POST_NORM,
    TOY_POST_NORM,
    TOY_LAYER_SCALE,
    TOY_ROUTER,
    TOY_CHOICE_BIAS,
    TOY_EXPERT_SCALES,
    /* These four are for experts beside an MLP with post-norms. */
    TOY_MLP_POST_NORM,
    TOY_ROUTER_NORM,
    TOY_EXPERTS_NORM,
    TOY_EXPERTS_POST_NORM,
    TOY_EXPERTS, /* every expert's gate and up, and then every expert's down */
};

struct toy_shape {
    uint32_t hidden;
    struct heads heads[TOY_LAYERS];
    uint32_t mlp;
    uint32_t vocabulary;
    float norm_epsilon;
    float score_gain;
    float embedding_scale;
    float residual_scale;
    float logit_scale;
};

struct toy {
    struct toy_design design;
    struct toy_shape shape;
    enum dtype held; /* the format that the device converts weights to */
    float frequencies[TOY_LAYERS][TOY_MAX_HEAD_SIZE / 2];
    struct toy_weight *weights; /* one that the design lacks has no parts */
    uint32_t weight_count;
};

/* The index of a layer's extra weight in `weights`. */
static inline uint32_t toy_extra(const struct toy *toy, uint32_t layer, enum toy_extra extra)
{
    return TOY_WEIGHTS + layer * (TOY_EXPERTS + 2 * toy->design.experts.routing.experts) + extra;
}

/* `role` is TOY_GATE_UP or TOY_DOWN. */
static inline uint32_t toy_expert(const struct toy *toy, uint32_t layer, enum toy_role role,
                                  uint32_t expert)
{
    uint32_t first = role == TOY_DOWN ? toy->design.experts.routing.experts : 0;
    return toy_extra(toy, layer, TOY_EXPERTS) + first + expert;
}

static inline bool toy_has_experts(const struct toy *toy, uint32_t layer)
{
    return toy->design.experts.routing.experts && !toy->design.experts.skips[layer];
}

static inline uint32_t toy_rope_width(const struct toy *toy, uint32_t layer)
{
    return toy->design.rope_width ? toy->design.rope_width : toy->shape.heads[layer].size;
}

/* Rounds to the nearest value of the format. */
double number_round(double value, enum dtype dtype);
/* Rounds the value into an array of the format, at any alignment, and returns the rounded value. */
float number_write(void *array, size_t index, float value, enum dtype dtype);

struct toy_tensor toy_tensor_new(const struct toy *toy, struct tensor tensor, enum toy_weights how);
void toy_tensor_free(struct toy_tensor *tensor);
void toy_tensor_set(const struct toy *toy, struct toy_tensor *tensor, uint32_t row, uint32_t column,
                    float value);

struct toy *toy_new(const struct toy_design *design, enum dtype held);
void toy_free(struct toy *toy);
/* Sets an element of the weight's first part. */
void toy_set(struct toy *toy, uint32_t weight, uint32_t row, uint32_t column, float value);
/* Seeded tokens, none of them TOY_POISON, for the caller to free. */
int32_t *toy_tokens(const struct toy *toy, uint32_t count, uint64_t seed);

/* The program's weights are those of the toy that have parts, in order. They point at the toy's
 * current tensors. */
struct program toy_program(const struct toy *toy, struct arena *arena);
