/* Sets the weights of a toy of zeros, so that one operation's outputs become the logits. */
#include "tests/kernels/isolate.h"

#include <stdlib.h>

#include "runtime/integer.h"

/* How far from an FP8 number a value is put. That is far enough to show if nothing rounds it, and
 * with four roundings to bfloat16 it is still short of the nearest tie, which is 1/32 away. */
#define OFF_GRID 0.012F
/* A gate that silu leaves as it is, in every format. */
#define OPEN_GATE 32.0F

/* Embeds `count` values that are to share a scale. One is the largest by a margin that varies, so
 * that scales differ even after a norm. */
static void run_embed(struct toy *toy, uint32_t token, uint32_t first, uint32_t count)
{
    uint64_t seed = draw_bits(TOY_WEIGHTS + token, first); /* no weight has this seed */
    uint32_t peak = draw_bits(~seed, 0) % count;
    float bulk = 260 + 150 * draw_signed(~seed, 1);
    float scale = (1 + draw_signed(~seed, 2) / 2) / (4 * bulk);
    for (uint32_t i = 0; i < count; i++) {
        float value = fp8_value(fp8_round(bulk * draw_signed(seed, i)));
        value *= draw_bits(seed, i) % 2 ? 1 + OFF_GRID : 1 - OFF_GRID;
        value = i == peak ? copysignf(FP8_MAX, value) : value;
        toy_set(toy, TOY_EMBEDDING, token, first + i, value * scale);
    }
}

/* Only the tokens that toy_tokens gives for seed 0 are embedded. */
static void tokens_embed(struct toy *toy, uint32_t count, uint32_t run_columns)
{
    int32_t *tokens = toy_tokens(toy, count, 0);
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t first = 0; first < toy->shape.hidden; first += run_columns)
            run_embed(toy, tokens[i], first, MIN(run_columns, toy->shape.hidden - first));
    }
    free(tokens);
}

/* output[i] = gain * input[first + i], as far as both go */
static void part_pass(struct toy *toy, enum toy_role role, uint32_t part, uint32_t first,
                      float gain)
{
    struct toy_tensor *matrix = &toy->weights[role].parts[part];
    for (uint32_t i = 0; i < MIN(matrix->tensor.rows, matrix->tensor.columns - first); i++)
        toy_tensor_set(toy, matrix, i, first + i, gain);
}

static void tensor_seed(struct toy *toy, struct toy_tensor *tensor)
{
    struct tensor shape = tensor->tensor;
    toy_tensor_free(tensor);
    *tensor = toy_tensor_new(toy, shape, TOY_STORED);
}

static struct toy *blank_new(const struct target *target, struct toy_design design)
{
    static const enum toy_role norms[] = {TOY_ATTENTION_NORM, TOY_MLP_NORM, TOY_FINAL_NORM};
    design.stored = target->dtype;
    design.weights = TOY_ZERO;
    design.windows[1] = 1;
    struct toy *toy = harness_toy(target, &design);
    for (size_t i = 0; i < COUNT_OF(norms); i++) {
        for (uint32_t column = 0; column < design.hidden; column++)
            toy_set(toy, norms[i], 0, column, 1);
    }
    part_pass(toy, TOY_HEAD, 0, 0, 1);
    return toy;
}

static void gate_open(struct toy *toy)
{
    for (uint32_t i = 0; i < toy->shape.mlp; i++)
        toy_tensor_set(toy, &toy->weights[TOY_GATE_UP].biases[0], 0, i, OPEN_GATE);
    part_pass(toy, TOY_GATE_UP, 1, 0, 1 / OPEN_GATE);
}

struct toy *isolate_matmul(const struct target *target, struct toy_design design,
                           const struct toy_format *format, enum toy_role role)
{
    /* Queries and keys affect the result only if there are several keys to choose from. Values pass
     * through unchanged only if there is one. */
    design.windows[0] = role == TOY_QKV ? 3 : 1;
    design.kv_heads = role == TOY_OUTPUT ? design.heads : design.kv_heads;
    design.other_biases |= role == TOY_DOWN;
    struct toy *toy = blank_new(target, design);
    if (role == TOY_QKV)
        part_pass(toy, TOY_OUTPUT, 0, 0, 1);
    else if (role == TOY_OUTPUT)
        part_pass(toy, TOY_QKV, 2, 0, 1);
    else if (role == TOY_GATE_UP)
        part_pass(toy, TOY_DOWN, 0, 0, 1);
    else if (role == TOY_DOWN)
        gate_open(toy);

    struct toy_weight *weight = &toy->weights[role];
    format_apply(format, toy, role);
    for (uint32_t i = 0; i < weight->part_count && weight->biases[i].values; i++)
        tensor_seed(toy, &weight->biases[i]);
    tokens_embed(toy, target_length(target, &design), weight->parts[0].tensor.columns);
    return toy;
}

struct toy *isolate_attention(const struct target *target, struct toy_design design)
{
    uint32_t keys = design.kv_heads * design.head_size;
    design.hidden = design.vocabulary = MAX(design.heads * design.head_size, 2 * keys);
    design.mlp = 8;
    design.kv_is_fp8 = true;
    struct toy *toy = blank_new(target, design);
    memset(toy->frequencies, 0, sizeof toy->frequencies); /* a rotation would move keys near ties */
    tensor_seed(toy, &toy->weights[TOY_QKV].parts[0]);
    part_pass(toy, TOY_QKV, 1, 0, 2); /* for a sharper softmax */
    part_pass(toy, TOY_QKV, 2, keys, 1);
    part_pass(toy, TOY_OUTPUT, 0, 0, 1);
    tokens_embed(toy, target_length(target, &design), design.head_size);
    return toy;
}
