/* Makes a toy's weights. They are large enough that attention is peaked, so that one wrong key
 * shows in the logits. */
#include "tests/kernels/toy.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"

const struct toy_design toy_designs[] = {
    /* name, hidden, heads, KV heads, head size, MLP, vocabulary, stored, CPU and GPU lengths */
    {"head 8, ratio 2", 64, 8, 4, 8, 172, 301, DTYPE_FLOAT32, 530, 1100, .qkv_bias = false},
    {"head 128, MHA", 128, 2, 2, 128, 128, 256, DTYPE_FLOAT16, 260, 3100, .qkv_bias = false},
    {"head 64, ratio 3", 64, 6, 2, 64, 128, 256, DTYPE_BFLOAT16, 290, 1300, .qkv_bias = true},
    {"head 128, ratio 7", 64, 7, 1, 128, 64, 200, DTYPE_BFLOAT16, 130, 1100, .qkv_bias = true},
    {"head 64, ratio 8", 96, 8, 1, 64, 96, 256, DTYPE_FLOAT16, 67, 600, .tied_head = true},
    {"head 80, biases", 75, 2, 2, 80, 101, 99, DTYPE_BFLOAT16, 270, 600, .qkv_bias = true,
     .other_biases = true},
    {"head 128, norms, windows", 64, 4, 1, 128, 64, 200, DTYPE_BFLOAT16, 580, 1900,
     .head_norms = true, .windows = {300, 2}},
    {"head 64, windows", 64, 1, 1, 64, 64, 200, DTYPE_FLOAT16, 300, 1700, .windows = {1, 37}},
    {"head 40, norms, a window", 48, 2, 1, 40, 64, 99, DTYPE_FLOAT16, 290, 600, .qkv_bias = true,
     .head_norms = true, .windows = {0, 256}},
    {"scales, a layer without RoPE", 72, 3, 1, 64, 80, 99, DTYPE_BFLOAT16, 70, 600,
     .other_biases = true, .is_scaled = true, .skips_rope = true},
    {"wide", 1576, 2, 1, 64, 40, 64, DTYPE_FLOAT16, 19, 140, .other_biases = true},
    {"vocabulary 32,001", 32, 1, 1, 64, 808, 32001, DTYPE_BFLOAT16, 15, 70, .qkv_bias = false},
};
const size_t toy_design_count = COUNT_OF(toy_designs);

const struct toy_design toy_fp8_kv_designs[] = {
    {"FP8 KV, head 64, ratio 3", 32, 6, 2, 64, 32, 64, DTYPE_BFLOAT16, 20, 1300, .qkv_bias = true,
     .kv_is_fp8 = true},
    {"FP8 KV, head 128, ratio 7", 32, 7, 1, 128, 32, 64, DTYPE_FLOAT16, 5, 1100, .kv_is_fp8 = true},
    {"FP8 KV, head 128, norms, windows", 32, 1, 1, 128, 32, 64, DTYPE_BFLOAT16, 35, 1900,
     .head_norms = true, .windows = {300, 2}, .kv_is_fp8 = true},
    {"FP8 KV, head 24, a window", 24, 2, 2, 24, 24, 64, DTYPE_FLOAT16, 270, 600, .windows = {0, 37},
     .kv_is_fp8 = true},
};
const size_t toy_fp8_kv_design_count = COUNT_OF(toy_fp8_kv_designs);

double number_round(double value, enum dtype dtype)
{
    if (dtype == DTYPE_FLOAT32 || !isfinite(value))
        return (float)value;
    int exponent;
    frexp(value, &exponent);
    int last_place = dtype == DTYPE_FLOAT16 ? MAX(exponent - 11, -24) : exponent - 8;
    return ldexp(nearbyint(ldexp(value, -last_place)), last_place);
}

/* The value must be one that float16 holds exactly. */
static uint16_t float16_bits(float value)
{
    unsigned sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return sign | (isnan(value) ? 0x7E00 : 0x7C00);
    int exponent = value == 0 ? -14 : MAX(ilogbf(value), -14);
    return sign | (((exponent + 14) << 10) + (int)ldexpf(fabsf(value), 10 - exponent));
}

float number_write(void *array, size_t index, float value, enum dtype dtype)
{
    float stored = (float)number_round(value, dtype);
    uint32_t bits;
    memcpy(&bits, &stored, sizeof bits);
    uint16_t half = dtype == DTYPE_FLOAT16 ? float16_bits(stored) : bits >> 16;
    memcpy((char *)array + index * dtype_bytes(dtype),
           dtype == DTYPE_FLOAT32 ? (void *)&bits : (void *)&half, dtype_bytes(dtype));
    return stored;
}

static void element_set(const struct toy *toy, struct toy_tensor *tensor, size_t index, float value)
{
    float stored = number_write(tensor->storage + 1, index, value, toy->design.stored);
    tensor->values[index] = (float)number_round(stored, toy->held);
}

struct toy_tensor toy_tensor_new(const struct toy *toy, struct tensor tensor, enum toy_weights how)
{
    size_t count = (size_t)tensor.rows * tensor.columns;
    tensor.dtype = toy->design.stored;
    struct toy_tensor made = {
        .tensor = tensor,
        .storage = calloc(1 + count * dtype_bytes(tensor.dtype), 1),
        .values = calloc(count, sizeof(float)),
        .filled = how == TOY_ZERO ? calloc(tensor.rows, sizeof *made.filled) : NULL,
    };
    cr_assert(made.storage && made.values && (made.filled || how != TOY_ZERO));
    if (how != TOY_RANDOM)
        made.tensor.data = made.storage + 1;
    for (size_t i = 0; how != TOY_ZERO && i < count; i++)
        element_set(toy, &made, i, tensor.center + tensor.spread * draw_signed(tensor.seed, i));
    return made;
}

void toy_tensor_free(struct toy_tensor *tensor)
{
    free(tensor->storage);
    free(tensor->values);
    free(tensor->filled);
}

void toy_tensor_set(const struct toy *toy, struct toy_tensor *tensor, uint32_t row, uint32_t column,
                    float value)
{
    element_set(toy, tensor, (size_t)row * tensor->tensor.columns + column, value);
    if (tensor->filled) {
        struct toy_columns *filled = &tensor->filled[row];
        filled->first = filled->end ? MIN(filled->first, column) : column;
        filled->end = MAX(filled->end, column + 1);
    }
}

static void norm_add(struct toy *toy, uint32_t index, uint32_t columns)
{
    struct tensor tensor = {
        .rows = 1, .columns = columns, .seed = index, .center = 1, .spread = 0.5F};
    toy->weights[index] = (struct toy_weight){.kind = WEIGHT_VECTOR, .part_count = 1};
    toy->weights[index].parts[0] = toy_tensor_new(toy, tensor, toy->design.weights);
}

/* The part's outputs are about 1.3 times as large as its inputs. */
static void part_add(struct toy *toy, uint32_t index, uint32_t rows, uint32_t columns, bool biased)
{
    static const enum weight_kind kinds[] = {WEIGHT_MATRIX, WEIGHT_GATE_UP, WEIGHT_MATRIX};
    struct toy_weight *weight = &toy->weights[index];
    uint32_t part = weight->part_count++;
    uint64_t seed = draw_bits(index, part);
    weight->kind = kinds[part];
    struct tensor matrix = {
        .rows = rows, .columns = columns, .seed = seed, .spread = sqrtf(5.0F / (float)columns)};
    weight->parts[part] = toy_tensor_new(toy, matrix, toy->design.weights);
    struct tensor bias = {.rows = 1, .columns = rows, .seed = ~seed, .spread = 0.5F};
    if (biased)
        weight->biases[part] = toy_tensor_new(toy, bias, toy->design.weights);
}

static void layer_add(struct toy *toy, uint32_t first)
{
    const struct toy_design *design = &toy->design;
    uint32_t hidden = design->hidden;
    uint32_t queries = design->heads * design->head_size;
    uint32_t keys = design->kv_heads * design->head_size;
    norm_add(toy, first + TOY_ATTENTION_NORM, hidden);
    if (design->head_norms) {
        norm_add(toy, first + TOY_QUERY_NORM, design->head_size);
        norm_add(toy, first + TOY_KEY_NORM, design->head_size);
    }
    for (int part = 0; part < 3; part++)
        part_add(toy, first + TOY_QKV, part == 0 ? queries : keys, hidden, design->qkv_bias);
    part_add(toy, first + TOY_OUTPUT, hidden, queries, design->other_biases);
    norm_add(toy, first + TOY_MLP_NORM, hidden);
    for (int part = 0; part < 2; part++)
        part_add(toy, first + TOY_GATE_UP, design->mlp, hidden, design->other_biases);
    part_add(toy, first + TOY_DOWN, hidden, design->mlp, design->other_biases);
}

struct toy *toy_new(const struct toy_design *design, enum dtype held)
{
    struct toy *toy = calloc(1, sizeof *toy);
    cr_assert(toy);
    toy->design = *design;
    toy->held = held;
    toy->shape = (struct toy_shape){
        .hidden = design->hidden,
        .heads = design->heads,
        .kv_heads = design->kv_heads,
        .head_size = design->head_size,
        .mlp = design->mlp,
        .vocabulary = design->vocabulary,
        .norm_epsilon = 1e-3F, /* large enough to miss */
        .embedding_scale = design->is_scaled ? 3 : 1,
        .residual_scale = design->is_scaled ? 0.4F : 1,
        .logit_scale = design->is_scaled ? 0.7F : 1,
        .score_gain = design->score_gain   ? design->score_gain
                      : design->head_norms ? 1.3F
                                           : 1,
    };
    for (uint32_t i = 0; i < design->head_size / 2; i++)
        toy->frequencies[i] = powf(10000, -2.0F * (float)i / (float)design->head_size);

    for (uint32_t layer = 0; layer < TOY_LAYERS; layer++) {
        layer_add(toy, layer * TOY_ROLES);
        toy->windows[layer] = design->windows[layer] ? design->windows[layer] : WINDOW_WHOLE;
    }
    part_add(toy, TOY_EMBEDDING, design->vocabulary, design->hidden, false);
    norm_add(toy, TOY_FINAL_NORM, design->hidden);
    if (!design->tied_head) {
        part_add(toy, TOY_HEAD, design->vocabulary, design->hidden, false);
        toy_set(toy, TOY_EMBEDDING, TOY_POISON, 0, NAN);
    }
    return toy;
}

void toy_free(struct toy *toy)
{
    for (struct toy_weight *weight = toy->weights; weight < toy->weights + TOY_WEIGHTS; weight++) {
        for (uint32_t i = 0; i < weight->part_count; i++) {
            toy_tensor_free(&weight->parts[i]);
            toy_tensor_free(&weight->biases[i]);
        }
    }
    free(toy);
}

void toy_set(struct toy *toy, enum toy_role role, uint32_t row, uint32_t column, float value)
{
    toy_tensor_set(toy, &toy->weights[role].parts[0], row, column, value);
}

int32_t *toy_tokens(const struct toy *toy, uint32_t count, uint64_t seed)
{
    int32_t *tokens = calloc(count, sizeof *tokens);
    cr_assert(tokens);
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = (int32_t)(draw_bits(seed, i) % toy->shape.vocabulary);
        if (tokens[i] == TOY_POISON)
            tokens[i] = (int32_t)toy->shape.vocabulary - 1;
    }
    return tokens;
}

static weight_id weight_declare(struct program *program, const struct toy *toy, uint32_t role)
{
    const struct toy_weight *weight = &toy->weights[role];
    struct program_weight declared = {
        .source = {weight->kind, weight->part_count, weight->biases[0].values != NULL,
                   .rounds_to_fp8 = weight->rounds_to_fp8},
        .layer = role < TOY_EMBEDDING ? role / TOY_ROLES : NO_LAYER,
    };
    for (uint32_t part = 0; part < weight->part_count; part++) {
        declared.source.parts[part] = weight->parts[part].tensor;
        declared.source.biases[part] = weight->biases[part].tensor;
    }
    return weight->part_count ? program_add_weight(program, &declared) : NO_WEIGHT;
}

static void layer_append(struct program *p, const struct toy_shape *shape, uint32_t layer,
                         const weight_id *ids, value_id residual, value_id table)
{
    float epsilon = shape->norm_epsilon;
    struct rope_store_options norms = {ids[TOY_QUERY_NORM], ids[TOY_KEY_NORM], .epsilon = epsilon};
    value_id x = program_norm(p, residual, ids[TOY_ATTENTION_NORM], epsilon, 1, VALUE_ACTIVATION);
    x = program_linear(p, x, ids[TOY_QKV], VALUE_ACTIVATION);
    x = program_attend(p, program_rope_store(p, x, table, layer, norms), layer,
                       (struct attend_options){shape->score_gain, .sinks = NO_WEIGHT});
    x = program_linear(p, x, ids[TOY_OUTPUT], VALUE_FLOAT32);
    program_add(p, residual, x, shape->residual_scale);
    x = program_norm(p, residual, ids[TOY_MLP_NORM], epsilon, 1, VALUE_ACTIVATION);
    x = program_gate(p, program_linear(p, x, ids[TOY_GATE_UP], VALUE_ACTIVATION), ACTIVATION_SILU);
    x = program_linear(p, x, ids[TOY_DOWN], VALUE_FLOAT32);
    program_add(p, residual, x, shape->residual_scale);
}

struct program toy_program(const struct toy *toy, struct arena *arena)
{
    const struct toy_shape *shape = &toy->shape;
    struct program program = {.arena = arena};
    weight_id ids[TOY_WEIGHTS];
    for (uint32_t role = 0; role < TOY_WEIGHTS; role++)
        ids[role] = weight_declare(&program, toy, role);
    struct heads heads = {shape->heads, shape->kv_heads, shape->head_size};
    for (uint32_t layer = 0; layer < TOY_LAYERS; layer++)
        program_add_kv_layer(&program, heads, toy->windows[layer]);

    value_id residual = program_embed(&program, ids[TOY_EMBEDDING], shape->embedding_scale);
    value_id tables[TOY_LAYERS];
    tables[0] = program_rope_table(&program, toy->frequencies, heads.size, 1);
    tables[1] =
        toy->design.skips_rope ? program_rope_table(&program, NULL, heads.size, 1) : tables[0];
    for (uint32_t i = 0; i < (1 + toy->design.repeats) * TOY_LAYERS; i++) {
        uint32_t layer = i % TOY_LAYERS;
        layer_append(&program, shape, layer, ids + layer * TOY_ROLES, residual, tables[layer]);
    }
    value_id normed = program_norm(&program, residual, ids[TOY_FINAL_NORM], shape->norm_epsilon,
                                   shape->logit_scale, VALUE_ACTIVATION);
    weight_id head = ids[toy->design.tied_head ? TOY_EMBEDDING : TOY_HEAD];
    program_sample(&program, program_linear(&program, normed, head, VALUE_FLOAT32), 0);
    struct error error;
    cr_assert(!arena->failed && program_assign_caches(&program, &error));
    return program;
}
