/* Names, shapes and random scales of every weight. */
#include "model/weights.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/draw.h"
#include "model/checkpoint/matrix.h"
#include "runtime/integer.h"

#define EMBEDDING_MODULE "model.embed_tokens"
#define HEAD_MODULE "lm_head"

enum {
    COMPARED_BYTES = 32 << 10, /* at a time, on the stack */
};

/* One weight, as the modules of a Hugging Face model hold it. */
struct recipe {
    enum weight_kind kind;
    uint32_t columns;
    struct {
        const char *module;
        uint32_t rows; /* 0 for a vector */
    } parts[WEIGHT_MAX_PARTS];
    bool has_bias;
    bool joins_residual;
};

struct lister {
    const struct model_config *config;
    const struct checkpoint *checkpoint;
    char prefix[32]; /* of the names of modules */
    uint64_t tensor_count;
};

/* A uniform in (-s, s) has the variance s * s / 3, so this keeps the variance of a projection's
 * normalised input. All that joins the residual stream shares one unit of variance, which keeps
 * activations near 1 at any depth, far inside the range of float16. */
static float matrix_spread(const struct recipe *recipe, uint32_t layers)
{
    float shares = recipe->joins_residual ? 2.0F * (float)layers : 1.0F;
    return sqrtf(3.0F / ((float)recipe->columns * shares));
}

/* The tensor comes with the center and spread that it has if random. */
static bool tensor_fill(struct tensor *tensor, struct lister *lister, const char *module,
                        const char *role, struct extent extent, struct error *error)
{
    tensor->rows = extent.rows ? extent.rows : 1;
    tensor->columns = extent.columns;
    tensor->dtype = lister->config->dtype;
    tensor->seed = draw_bits(0, lister->tensor_count++);
    if (!lister->checkpoint)
        return true;
    char name[128];
    if (extent.rows) {
        snprintf(name, sizeof name, "%s%s", lister->prefix, module);
        return matrix_get(tensor, lister->checkpoint, &lister->config->quantization, name, error);
    }
    snprintf(name, sizeof name, "%s%s.%s", lister->prefix, module, role);
    return checkpoint_get(lister->checkpoint, name, ELEMENT_FLOAT, extent, tensor, error);
}

static bool source_fill(struct weight_source *source, struct lister *lister,
                        const struct recipe *recipe, struct error *error)
{
    const struct tensor norm = {.center = 1, .spread = 0.1F};
    const struct tensor matrix = {.spread = matrix_spread(recipe, lister->config->shape.layers)};
    const struct tensor bias = {.spread = 0.02F};

    *source = (struct weight_source){.kind = recipe->kind, .has_bias = recipe->has_bias};
    for (size_t i = 0; i < WEIGHT_MAX_PARTS && recipe->parts[i].module; i++) {
        const char *module = recipe->parts[i].module;
        uint32_t rows = recipe->parts[i].rows;
        source->part_count++;
        source->parts[i] = recipe->kind == WEIGHT_NORM ? norm : matrix;
        if (!tensor_fill(&source->parts[i], lister, module, "weight",
                         (struct extent){rows, recipe->columns}, error))
            return false;
        if (!recipe->has_bias)
            continue;
        source->biases[i] = bias;
        if (!tensor_fill(&source->biases[i], lister, module, "bias", (struct extent){0, rows},
                         error))
            return false;
    }
    return true;
}

/* Quantizers leave the tables alone, so this is for a layer's weights. */
static void random_quantize(struct weight_source *source, const struct quantization *quantization)
{
    if (source->kind == WEIGHT_NORM)
        return;
    source->rounds_to_fp8 = quantization->packing == PACKING_FP8;
    for (uint32_t i = 0; i < source->part_count; i++) {
        source->parts[i].quantized.keeps_inputs = quantization->keeps_inputs;
        if (packing_is_4_bit(quantization->packing))
            matrix_draw_4_bit(&source->parts[i], quantization);
    }
}

static bool layer_list(struct weight_source *sources, struct lister *lister, uint32_t layer,
                       struct error *error)
{
    const struct model_config *config = lister->config;
    uint32_t hidden = config->shape.hidden;
    uint32_t mlp = config->shape.mlp;
    uint32_t head = config->shape.head_size;
    uint32_t q = config->shape.heads * head;
    uint32_t kv = config->shape.kv_heads * head;
    /* clang-format off */
    const struct recipe recipes[LAYER_WEIGHTS] = {
        [LAYER_ATTENTION_NORM] = {WEIGHT_NORM, hidden, {{"input_layernorm", 0}}, false, false},
        [LAYER_QKV] = {WEIGHT_QKV, hidden,
            {{"self_attn.q_proj", q}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}},
            .has_bias = config->qkv_bias},
        [LAYER_QUERY_NORM] = {WEIGHT_NORM, head, {{"self_attn.q_norm", 0}}, false, false},
        [LAYER_KEY_NORM] = {WEIGHT_NORM, head, {{"self_attn.k_norm", 0}}, false, false},
        [LAYER_OUTPUT] = {WEIGHT_MATRIX, q, {{"self_attn.o_proj", hidden}},
            .has_bias = config->output_bias, .joins_residual = true},
        [LAYER_MLP_NORM] = {WEIGHT_NORM, hidden, {{"post_attention_layernorm", 0}}, false, false},
        [LAYER_GATE_UP] = {WEIGHT_GATE_UP, hidden, {{"mlp.gate_proj", mlp}, {"mlp.up_proj", mlp}},
            .has_bias = config->mlp_bias},
        [LAYER_DOWN] = {WEIGHT_MATRIX, mlp, {{"mlp.down_proj", hidden}},
            .has_bias = config->mlp_bias, .joins_residual = true},
    };
    /* clang-format on */
    snprintf(lister->prefix, sizeof lister->prefix, "model.layers.%u.", layer);
    for (size_t i = 0; i < LAYER_WEIGHTS; i++) {
        bool is_absent = !config->head_norms && (i == LAYER_QUERY_NORM || i == LAYER_KEY_NORM);
        if (!is_absent && !source_fill(&sources[i], lister, &recipes[i], error))
            return false;
        if (!lister->checkpoint)
            random_quantize(&sources[i], &config->quantization);
    }
    return true;
}

static bool table_fill(struct weight_source *source, struct lister *lister, const char *module,
                       struct error *error)
{
    const struct device_shape *shape = &lister->config->shape;
    const struct recipe table = {
        .kind = WEIGHT_MATRIX, .columns = shape->hidden, .parts = {{module, shape->vocabulary}}};
    return source_fill(source, lister, &table, error);
}

static bool embedding_fill(struct weight_source *source, struct lister *lister, const char *module,
                           struct error *error)
{
    if (!table_fill(source, lister, module, error))
        return false;
    return source->parts[0].quantized.packing == PACKING_NONE ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "%.400s: the embedding, %s, is quantized, which is not supported. Use a "
                     "release that leaves it in 16 bits",
                     lister->checkpoint->folder, module);
}

/* False too if they cannot be read. Both are then loaded, which meets the fault and reports it. */
static bool tensors_are_equal(const struct tensor *a, const struct tensor *b)
{
    const struct stored_tensor *stored[] = {a->data, b->data};
    if (!stored[0] || !stored[1] || a->dtype != b->dtype)
        return false;
    char pieces[2][COMPARED_BYTES];
    struct error ignored;
    uint64_t bytes = stored[0]->end - stored[0]->begin;
    for (uint64_t done = 0; done < bytes; done += COMPARED_BYTES) {
        size_t size = MIN(bytes - done, COMPARED_BYTES);
        for (size_t i = 0; i < COUNT_OF(stored); i++) {
            if (!file_read(&stored[i]->entry->file, pieces[i], stored[i]->begin + done, size,
                           &ignored))
                return false;
        }
        if (memcmp(pieces[0], pieces[1], size) != 0)
            return false;
    }
    return true;
}

/* As in transformers, a tied table may be stored under either name, and two stored tables that
 * differ are both used, whatever the config says. */
static bool tables_list(struct weight_source *sources, struct lister *lister, bool *tied_head,
                        struct error *error)
{
    struct weight_source *embedding = &sources[MODEL_EMBEDDING];
    struct weight_source *head = &sources[MODEL_HEAD];
    const struct checkpoint *checkpoint = lister->checkpoint;
    if (*tied_head && !(checkpoint && matrix_is_stored(checkpoint, HEAD_MODULE)))
        return embedding_fill(embedding, lister, EMBEDDING_MODULE, error);
    if (*tied_head && !matrix_is_stored(checkpoint, EMBEDDING_MODULE))
        return embedding_fill(embedding, lister, HEAD_MODULE, error);

    if (!embedding_fill(embedding, lister, EMBEDDING_MODULE, error) ||
        !table_fill(head, lister, HEAD_MODULE, error))
        return false;
    *tied_head = *tied_head && tensors_are_equal(embedding->parts, head->parts);
    if (*tied_head)
        *head = (struct weight_source){0};
    return true;
}

/* Norms and tables are sometimes kept wider than the matrices that make up a model's bulk. But
 * where those are quantized, the embedding is the most that is left. */
static void dtype_settle(struct weight_source *sources, struct model_config *config)
{
    const struct tensor *gate = sources[weights_of_layer(0) + LAYER_GATE_UP].parts;
    bool is_plain = gate->quantized.packing == PACKING_NONE;
    config->dtype = is_plain ? gate->dtype : sources[MODEL_EMBEDDING].parts[0].dtype;
    for (size_t i = 0; i < weights_of_layer(config->shape.layers); i++)
        for (uint32_t part = 0; part < sources[i].part_count; part++)
            if (sources[i].parts[part].quantized.packing != PACKING_NONE)
                sources[i].parts[part].dtype = config->dtype;
}

bool weights_list(struct weight_source *sources, struct model_config *config,
                  const struct checkpoint *checkpoint, struct error *error)
{
    struct lister lister = {.config = config, .checkpoint = checkpoint};
    const struct recipe final_norm = {
        .kind = WEIGHT_NORM, .columns = config->shape.hidden, .parts = {{"model.norm", 0}}};
    if (!tables_list(sources, &lister, &config->tied_head, error) ||
        !source_fill(&sources[MODEL_FINAL_NORM], &lister, &final_norm, error))
        return false;
    for (uint32_t layer = 0; layer < config->shape.layers; layer++)
        if (!layer_list(&sources[weights_of_layer(layer)], &lister, layer, error))
            return false;
    dtype_settle(sources, config);
    return true;
}
