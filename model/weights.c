/* Looks tensors up by the names of their modules, or seeds random ones. */
#include "model/weights.h"

#include <string.h>

#include "kernels/draw.h"
#include "model/checkpoint/binding.h"
#include "model/checkpoint/matrix.h"
#include "model/checkpoint/prefixes.h"
#include "runtime/integer.h"

enum {
    COMPARED_BYTES = 32 << 10, /* at a time, on the stack */
};

struct binder {
    struct program *program;
    struct model_config *config;
    const struct checkpoint *checkpoint;
    struct error *error;
    uint64_t tensor_count; /* so far; the count seeds each random tensor */
};

static void tensor_seed(struct binder *binder, struct tensor *tensor)
{
    tensor->dtype = binder->config->dtype;
    tensor->seed = draw_bits(0, binder->tensor_count++);
}

/* Quantizers leave the embedding, the routers and the head unquantized, and so do random weights.
 * MXFP4 is only for experts. */
static void part_draw(struct binder *binder, struct program_weight *weight, uint32_t part)
{
    const struct quantization *quantization = &binder->config->quantization;
    struct weight_source *source = &weight->source;
    tensor_seed(binder, &source->parts[part]);
    if (source->has_bias)
        tensor_seed(binder, &source->biases[part]);
    if (!weight_is_layer_matrix(weight) ||
        (quantization->packing == PACKING_MXFP4 && !source->is_expert))
        return;
    source->rounds_to_fp8 = quantization->packing == PACKING_FP8;
    source->parts[part].quantized.keeps_inputs = quantization->keeps_inputs;
    if (packing_is_4_bit(quantization->packing))
        matrix_draw_4_bit(&source->parts[part], quantization);
}

static bool weight_bind(struct binder *binder, struct program_weight *weight)
{
    if (binder->checkpoint)
        return binding_find(weight, binder->checkpoint, &binder->config->quantization,
                            binder->error);
    for (uint32_t part = 0; part < weight->source.part_count; part++)
        part_draw(binder, weight, part);
    return true;
}

static bool embedding_bind(struct binder *binder, struct program_weight *embedding)
{
    if (!weight_bind(binder, embedding))
        return false;
    return !binder->checkpoint || embedding->source.parts[0].quantized.packing == PACKING_NONE ||
           error_set(binder->error, TROUPE_UNSUPPORTED,
                     "%.400s: the embedding, %s, is quantized, which is not supported. Use a "
                     "release that leaves it in 16 bits",
                     binder->checkpoint->folder, embedding->modules[0]);
}

/* Also returns false if the tensors cannot be read. Both are then loaded, and the load reports the
 * fault. */
static bool tensors_are_equal(const struct tensor *a, const struct tensor *b)
{
    const struct stored_tensor *stored[] = {a->data, b->data};
    if (!stored[0] || !stored[1] || a->dtype != b->dtype)
        return false;
    char chunks[2][COMPARED_BYTES];
    struct error ignored;
    uint64_t bytes = stored[0]->end - stored[0]->begin;
    for (uint64_t done = 0; done < bytes; done += COMPARED_BYTES) {
        size_t size = MIN(bytes - done, COMPARED_BYTES);
        for (size_t i = 0; i < COUNT_OF(stored); i++) {
            if (!file_read(&stored[i]->entry->file, chunks[i], stored[i]->begin + done, size,
                           &ignored))
                return false;
        }
        if (memcmp(chunks[0], chunks[1], size) != 0)
            return false;
    }
    return true;
}

static bool table_is_stored(const struct checkpoint *checkpoint, const struct program_weight *table)
{
    return matrix_is_stored((struct module){checkpoint, .name = table->modules[0]});
}

/* As in transformers, a tied table may be stored under either name, and two stored tables that
 * differ are both used, whatever the config says. */
static bool tables_bind(struct binder *binder, struct program_weight *embedding,
                        struct program_weight *head)
{
    const struct checkpoint *checkpoint = binder->checkpoint;
    bool *is_tied = &binder->config->tied_head;
    if (*is_tied && !(checkpoint && table_is_stored(checkpoint, head)))
        return embedding_bind(binder, embedding);
    if (*is_tied && !table_is_stored(checkpoint, embedding)) {
        embedding->modules[0] = head->modules[0];
        return embedding_bind(binder, embedding);
    }
    if (!embedding_bind(binder, embedding) || !weight_bind(binder, head))
        return false;
    *is_tied = *is_tied && tensors_are_equal(embedding->source.parts, head->source.parts);
    return true;
}

static void head_tie(struct program *program, weight_id embedding)
{
    weight_id head = --program->weight_count;
    for (struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->weights[0] == head)
            op->weights[0] = embedding;
    }
}

/* Norms and tables are sometimes stored in a wider type than the layers' matrices, so the first MLP
 * or expert decides the dtype. If that is quantized, the embedding decides. */
static enum dtype dtype_find(const struct program *program)
{
    for (weight_id i = 0; i < program->weight_count; i++) {
        const struct weight_source *source = program_source(program, i);
        if (source->kind != WEIGHT_GATE_UP)
            continue;
        if (source->parts[0].quantized.packing == PACKING_NONE)
            return source->parts[0].dtype;
        break;
    }
    return program_source(program, 0)->parts[0].dtype;
}

static void dtype_choose(struct program *program, struct model_config *config)
{
    config->dtype = dtype_find(program);
    for (weight_id i = 0; i < program->weight_count; i++) {
        struct weight_source *source = &program->weights[i].source;
        for (uint32_t part = 0; part < source->part_count; part++)
            if (source->parts[part].quantized.packing != PACKING_NONE)
                source->parts[part].dtype = config->dtype;
    }
}

/* The builder declares the embedding first, and the final norm and the head last. */
bool weights_bind(struct program *program, struct model_config *config,
                  const struct checkpoint *checkpoint, struct error *error)
{
    struct binder binder = {program, config, checkpoint, .error = error};
    struct program_weight *head = &program->weights[program->weight_count - 1];
    struct program_weight *final_norm = head - 1;
    if (checkpoint && !prefixes_apply(program, checkpoint, error))
        return false;
    if (!tables_bind(&binder, program->weights, head) || !weight_bind(&binder, final_norm))
        return false;
    for (struct program_weight *weight = program->weights + 1; weight < final_norm; weight++) {
        if (!weight_bind(&binder, weight))
            return false;
    }
    if (config->tied_head)
        head_tie(program, 0);
    dtype_choose(program, config);
    return true;
}
