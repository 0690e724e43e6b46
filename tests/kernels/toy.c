/* Makes a toy's weights. They are large enough that attention is peaked, so that one wrong key
 * shows in the logits. */
#include "tests/kernels/toy.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"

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
    toy->weights[index].part_count = 1;
    toy->weights[index].parts[0] = toy_tensor_new(toy, tensor, toy->design.weights);
}

/* Every format holds these values, so it does not matter whether a device rounds them. */
static void exact_vector_add(struct toy *toy, uint32_t index, uint32_t columns, float center,
                             float spread)
{
    toy->weights[index].part_count = 1;
    toy->weights[index].parts[0] =
        toy_tensor_new(toy, (struct tensor){.rows = 1, .columns = columns}, TOY_ZERO);
    for (uint32_t i = 0; i < columns; i++)
        toy_set(toy, index, 0, i, roundf(32 * (center + spread * draw_signed(index, i))) / 32);
}

/* The part's outputs are about 1.3 times as large as its inputs, times the gain. */
static void part_add(struct toy *toy, uint32_t index, uint32_t rows, uint32_t columns, bool biased,
                     float gain)
{
    struct toy_weight *weight = &toy->weights[index];
    uint32_t part = weight->part_count++;
    uint64_t seed = draw_bits(index, part);
    weight->kind = WEIGHT_MATRIX;
    struct tensor matrix = {.rows = rows,
                            .columns = columns,
                            .seed = seed,
                            .spread = gain * sqrtf(5.0F / (float)columns)};
    weight->parts[part] = toy_tensor_new(toy, matrix, toy->design.weights);
    struct tensor bias = {.rows = 1, .columns = rows, .seed = ~seed, .spread = 0.5F};
    if (biased)
        weight->biases[part] = toy_tensor_new(toy, bias, toy->design.weights);
}

static void attention_add(struct toy *toy, uint32_t layer)
{
    const struct toy_design *design = &toy->design;
    struct heads heads = toy->shape.heads[layer];
    uint32_t first = layer * TOY_ROLES;
    uint32_t queries = heads.query * heads.size;
    norm_add(toy, first + TOY_ATTENTION_NORM, design->hidden);
    if (design->head_norms) {
        norm_add(toy, first + TOY_QUERY_NORM, heads.size);
        norm_add(toy, first + TOY_KEY_NORM, heads.size);
    }
    for (int part = 0; part < (design->ropes[layer].values_are_keys ? 2 : 3); part++)
        part_add(toy, first + TOY_QKV, part == 0 ? queries : heads.kv * heads.size, design->hidden,
                 design->qkv_bias, 1);
    part_add(toy, first + TOY_OUTPUT, design->hidden, queries, design->other_biases, 1);
    if (design->sinks)
        exact_vector_add(toy, toy_extra(toy, layer, TOY_SINKS), heads.query, 3, 4);
    uint32_t width = toy_rope_width(toy, layer);
    for (uint32_t i = 0; i < width / 2; i++)
        toy->frequencies[layer][i] = powf(10000, -2.0F * (float)i / (float)width);
}

/* With a clamp, the gates and ups are large enough that many reach it. */
static void mlp_add(struct toy *toy, uint32_t gate_up, uint32_t down, uint32_t width, bool biased)
{
    float gain = toy->design.activation == ACTIVATION_CLAMPED_SILU ? 5 : 1;
    for (int part = 0; part < 2; part++)
        part_add(toy, gate_up, width, toy->design.hidden, biased, gain);
    toy->weights[gate_up].kind = WEIGHT_GATE_UP;
    part_add(toy, down, toy->design.hidden, width, biased, 1 / (gain * gain));
}

static void router_add(struct toy *toy, uint32_t layer)
{
    const struct toy_experts *experts = &toy->design.experts;
    uint32_t count = experts->routing.experts;
    uint32_t levels = experts->logit_levels;
    uint32_t router = toy_extra(toy, layer, TOY_ROUTER);
    part_add(toy, router, count, toy->design.hidden, experts->router_bias || levels,
             levels ? 0 : 1);
    toy->weights[router].kind = WEIGHT_ROUTER;
    for (uint32_t i = 0; levels && i < count; i++)
        toy_tensor_set(toy, &toy->weights[router].biases[0], 0, i,
                       (float)(draw_bits(router, i) % levels) - 1);
    if (experts->choice_bias)
        exact_vector_add(toy, toy_extra(toy, layer, TOY_CHOICE_BIAS), count, 0, 0.25F);
    if (experts->own_scales)
        exact_vector_add(toy, toy_extra(toy, layer, TOY_EXPERT_SCALES), count, 1, 0.75F);
}

static void experts_add(struct toy *toy, uint32_t layer)
{
    const struct toy_experts *experts = &toy->design.experts;
    router_add(toy, layer);
    for (uint32_t i = 0; i < experts->routing.experts; i++) {
        uint32_t gate_up = toy_expert(toy, layer, TOY_GATE_UP, i);
        uint32_t down = toy_expert(toy, layer, TOY_DOWN, i);
        mlp_add(toy, gate_up, down, experts->width, experts->biases);
        toy->weights[gate_up].is_expert = toy->weights[down].is_expert = true;
    }
    for (enum toy_extra norm = TOY_MLP_POST_NORM;
         toy->design.post_norms && experts->keeps_mlp && norm <= TOY_EXPERTS_POST_NORM; norm++)
        norm_add(toy, toy_extra(toy, layer, norm), toy->design.hidden);
}

static void layer_add(struct toy *toy, uint32_t layer)
{
    const struct toy_design *design = &toy->design;
    uint32_t first = layer * TOY_ROLES;
    attention_add(toy, layer);
    norm_add(toy, first + TOY_MLP_NORM, design->hidden);
    if (toy_has_experts(toy, layer))
        experts_add(toy, layer);
    if (!toy_has_experts(toy, layer) || design->experts.keeps_mlp)
        mlp_add(toy, first + TOY_GATE_UP, first + TOY_DOWN, design->mlp, design->other_biases);
    if (design->post_norms) {
        norm_add(toy, toy_extra(toy, layer, TOY_ATTENTION_POST_NORM), design->hidden);
        norm_add(toy, toy_extra(toy, layer, TOY_POST_NORM), design->hidden);
        exact_vector_add(toy, toy_extra(toy, layer, TOY_LAYER_SCALE), 1, 0.5F, 0.125F);
    }
    for (uint32_t i = first; i < first + TOY_ROLES; i++)
        toy->weights[i].layer = layer;
    for (uint32_t i = toy_extra(toy, layer, 0); i < toy_extra(toy, layer + 1, 0); i++)
        toy->weights[i].layer = layer;
}

static struct toy_shape shape_of(const struct toy_design *design)
{
    struct heads heads = {design->heads, design->kv_heads, design->head_size};
    return (struct toy_shape){
        .hidden = design->hidden,
        .heads = {heads, design->second_heads.size ? design->second_heads : heads},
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
}

struct toy *toy_new(const struct toy_design *design, enum dtype held)
{
    struct toy *toy = calloc(1, sizeof *toy);
    cr_assert(toy);
    *toy = (struct toy){*design, shape_of(design), .held = held};
    toy->weight_count = toy_extra(toy, TOY_LAYERS, 0);
    toy->weights = calloc(toy->weight_count, sizeof *toy->weights);
    cr_assert(toy->weights);
    for (uint32_t i = 0; i < toy->weight_count; i++)
        toy->weights[i] = (struct toy_weight){.kind = WEIGHT_VECTOR, .layer = NO_LAYER};

    for (uint32_t layer = 0; layer < TOY_LAYERS; layer++)
        layer_add(toy, layer);
    part_add(toy, TOY_EMBEDDING, design->vocabulary, design->hidden, false, 1);
    norm_add(toy, TOY_FINAL_NORM, design->hidden);
    if (!design->tied_head) {
        part_add(toy, TOY_HEAD, design->vocabulary, design->hidden, false, 1);
        toy_set(toy, TOY_EMBEDDING, TOY_POISON, 0, NAN);
    }
    return toy;
}

void toy_free(struct toy *toy)
{
    for (struct toy_weight *weight = toy->weights; weight < toy->weights + toy->weight_count;
         weight++) {
        for (uint32_t i = 0; i < weight->part_count; i++) {
            toy_tensor_free(&weight->parts[i]);
            toy_tensor_free(&weight->biases[i]);
        }
    }
    free(toy->weights);
    free(toy);
}

void toy_set(struct toy *toy, uint32_t weight, uint32_t row, uint32_t column, float value)
{
    toy_tensor_set(toy, &toy->weights[weight].parts[0], row, column, value);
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
