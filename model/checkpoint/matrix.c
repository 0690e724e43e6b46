/* The tensors of a module say whether it is quantized, and the settings say how.
 * Always: every read that kernels/quantized.h makes of the result lies inside those tensors. */
#include "model/checkpoint/matrix.h"

#include "model/checkpoint/activation_order.h"
#include "model/config/quantization.h"
#include "runtime/integer.h"

static struct extent extent_of(uint32_t rows, uint32_t columns)
{
    return (struct extent){.rows = rows, .columns = columns};
}

static bool handle_get(struct module module, const char *role, enum element element,
                       struct extent extent, const uint8_t **handle, struct error *error)
{
    struct tensor stored;
    if (!module_get(module, role, element, extent, &stored, error))
        return false;
    *handle = stored.data;
    return true;
}

static bool scales_get(struct quantized *q, struct module module, const char *role,
                       struct extent extent, struct error *error)
{
    struct tensor scales;
    if (!module_get(module, role, ELEMENT_FLOAT, extent, &scales, error))
        return false;
    q->scales = scales.data;
    q->scale_dtype = scales.dtype;
    return true;
}

static uint32_t group_side(uint32_t setting, uint32_t whole)
{
    return setting && setting < whole ? setting : whole;
}

static struct quantized quantized_make(const struct tensor *tensor,
                                       const struct quantization *quantization)
{
    return (struct quantized){
        .packing = quantization->packing,
        .rows = tensor->rows,
        .columns = tensor->columns,
        .group_rows = group_side(quantization->group_rows, tensor->rows),
        .group_columns = group_side(quantization->group_columns, tensor->columns),
        .zero_offset = quantization->zero_offset,
        .keeps_inputs = quantization->keeps_inputs,
    };
}

/* Despite its name, weight_scale_inv multiplies too. */
static const char *fp8_scale_role(struct module module)
{
    return module_has(module, "weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
}

/* The shape of the scales shows whether there is one for the tensor or one for each row. Without
 * blocks, a stack of experts may also have one for its gates and one for its ups. Any other shape
 * means blocks. */
static bool fp8_get(struct quantized *q, struct module module, struct error *error)
{
    uint32_t halves = module.experts && q->group_rows == q->rows && q->rows % 2 == 0 ? 2 : 1;
    const struct extent forms[] = {extent_of(0, 1), extent_of(1, 1), extent_of(halves, 1),
                                   extent_of(0, q->rows), extent_of(q->rows, 1)};
    const char *role = fp8_scale_role(module);
    struct extent extent = extent_of(divide_up(q->rows, q->group_rows), quantized_group_count(q));
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (module_has_shape(module, role, forms[i])) {
            extent = forms[i];
            q->group_rows = q->rows / (MAX(extent.rows, 1) * extent.columns);
            q->group_columns = q->columns;
        }
    }
    return handle_get(module, "weight", ELEMENT_FP8, extent_of(q->rows, q->columns), &q->codes,
                      error) &&
           scales_get(q, module, role, extent, error);
}

/* `size` is a side of the matrix, along which codes are packed into units of `codes`. */
static bool side_check(const struct quantized *q, struct module module, uint32_t size,
                       uint32_t codes, struct error *error)
{
    return size % codes == 0 ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "%.400s: %s is %u by %u, which does not pack into %s of %u codes. Leave that "
                     "module unquantized",
                     module.checkpoint->folder, module.name, q->rows, q->columns,
                     codes == CODES_PER_WORD ? "words" : "blocks", codes);
}

/* A checkpoint whose settings name an order must store it. */
static bool order_get(struct quantized *q, struct module module, const char *role,
                      const struct quantization *quantization, struct error *error)
{
    bool is_needed = quantization->is_reordered && quantized_group_count(q) > 1;
    return !(is_needed || module_has(module, role)) || activation_order_get(q, module, role, error);
}

static bool awq_or_gptq_get(struct quantized *q, struct module module,
                            const struct quantization *quantization, struct error *error)
{
    bool is_gptq = q->packing == PACKING_GPTQ;
    uint32_t groups = quantized_group_count(q);
    uint32_t row_words = q->rows / CODES_PER_WORD;
    struct extent codes = is_gptq ? extent_of(q->columns / CODES_PER_WORD, q->rows)
                                  : extent_of(q->columns, row_words);
    return side_check(q, module, q->rows, CODES_PER_WORD, error) &&
           (!is_gptq || side_check(q, module, q->columns, CODES_PER_WORD, error)) &&
           handle_get(module, "qweight", ELEMENT_INT32, codes, &q->codes, error) &&
           handle_get(module, "qzeros", ELEMENT_INT32, extent_of(groups, row_words), &q->zeros,
                      error) &&
           scales_get(q, module, "scales", extent_of(groups, q->rows), error) &&
           (!is_gptq || order_get(q, module, "g_idx", quantization, error));
}

static bool int4_get(struct quantized *q, struct module module,
                     const struct quantization *quantization, struct error *error)
{
    uint32_t groups = quantized_group_count(q);
    struct extent zeros = extent_of(divide_up(q->rows, CODES_PER_WORD), groups);
    return side_check(q, module, q->columns, CODES_PER_WORD, error) &&
           handle_get(module, "weight_packed", ELEMENT_INT32,
                      extent_of(q->rows, q->columns / CODES_PER_WORD), &q->codes, error) &&
           scales_get(q, module, "weight_scale", extent_of(q->rows, groups), error) &&
           (!quantization->has_zero_points ||
            handle_get(module, "weight_zero_point", ELEMENT_INT32, zeros, &q->zeros, error)) &&
           order_get(q, module, "weight_g_idx", quantization, error);
}

static bool mxfp4_get(struct quantized *q, struct module module, struct error *error)
{
    struct extent scales = extent_of(q->rows, q->columns / MXFP4_GROUP);
    struct extent codes = scales;
    codes.block = MXFP4_GROUP / 2;
    return side_check(q, module, q->columns, MXFP4_GROUP, error) &&
           handle_get(module, "weight_blocks", ELEMENT_BYTE, codes, &q->codes, error) &&
           handle_get(module, "weight_scales", ELEMENT_BYTE, scales, &q->scales, error);
}

/* ---- Telling the formats apart ---- */

static const char *const codes_roles[] = {
    [PACKING_NONE] = "weight",  [PACKING_FP8] = "weight",         [PACKING_AWQ] = "qweight",
    [PACKING_GPTQ] = "qweight", [PACKING_INT4] = "weight_packed", [PACKING_MXFP4] = "weight_blocks",
};

/* The role of the module's 4-bit codes, or NULL if it has none. */
static const char *four_bit_role(struct module module)
{
    for (enum packing packing = PACKING_AWQ; packing < COUNT_OF(codes_roles); packing++) {
        if (module_has(module, codes_roles[packing]))
            return codes_roles[packing];
    }
    return NULL;
}

bool matrix_is_stored(struct module module)
{
    return module_has(module, "weight") || four_bit_role(module);
}

/* Either of the module's two tensors is enough, so that the error for a missing tensor names that
 * tensor. */
static bool module_is_fp8(struct module module, const struct tensor *tensor)
{
    const uint8_t *codes;
    struct error ignored;
    return module_has(module, fp8_scale_role(module)) ||
           handle_get(module, "weight", ELEMENT_FP8, extent_of(tensor->rows, tensor->columns),
                      &codes, &ignored);
}

static bool module_is_packed(struct module module, const struct tensor *tensor,
                             enum packing packing)
{
    if (packing == PACKING_FP8)
        return module_is_fp8(module, tensor);
    return packing != PACKING_NONE && module_has(module, codes_roles[packing]);
}

static bool plain_get(struct tensor *tensor, struct module module, bool is_transposed,
                      struct error *error)
{
    const char *role = four_bit_role(module);
    if (!role && module_has(module, fp8_scale_role(module)))
        role = fp8_scale_role(module);
    if (role)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s has %s, but no quantization_config in config.json that explains "
                         "it. " QUANTIZATION_ADVICE,
                         module.checkpoint->folder, module_tensor_name(module, role).text);
    struct extent extent = is_transposed ? extent_of(tensor->columns, tensor->rows)
                                         : extent_of(tensor->rows, tensor->columns);
    return module_get(module, "weight", ELEMENT_FLOAT, extent, tensor, error);
}

static bool packing_check(struct module module, struct matrix_options options, struct error *error)
{
    enum packing packing = options.quantization->packing;
    if (packing == PACKING_MXFP4 && !options.is_expert)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s: %s is in MXFP4, which is supported only for experts. Use a "
                         "release that leaves the other matrices unquantized",
                         module.checkpoint->folder, module.name);
    if (packing != PACKING_MXFP4 && options.is_interleaved)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s: %s is in %s, which is not supported for this model's stacked "
                         "experts. Use a release that has them in MXFP4 or unquantized",
                         module.checkpoint->folder, module.name, packing_name(packing));
    return true;
}

bool matrix_get(struct tensor *tensor, struct module module, struct matrix_options options,
                struct error *error)
{
    const struct quantization *quantization = options.quantization;
    if (!module_is_packed(module, tensor, quantization->packing))
        return plain_get(tensor, module, options.is_interleaved, error);
    if (!packing_check(module, options, error))
        return false;
    struct quantized *q = &tensor->quantized;
    *q = quantized_make(tensor, quantization);
    if (q->packing == PACKING_FP8)
        return fp8_get(q, module, error);
    if (q->packing == PACKING_MXFP4)
        return mxfp4_get(q, module, error);
    return q->packing == PACKING_INT4 ? int4_get(q, module, quantization, error)
                                      : awq_or_gptq_get(q, module, quantization, error);
}

bool matrix_dequantize(struct tensor *tensor, struct arena *arena, struct error *error)
{
    struct stored_tensor *stored = arena_copy(arena, tensor->quantized.codes, sizeof *stored);
    const struct quantized *quantized = arena_copy(arena, &tensor->quantized, sizeof *quantized);
    if (!stored || !quantized)
        return error_no_memory(error);
    stored->quantized = quantized;
    *tensor = (struct tensor){stored, DTYPE_FLOAT32, tensor->rows, .columns = tensor->columns};
    return true;
}

void matrix_draw_4_bit(struct tensor *tensor, const struct quantization *quantization)
{
    tensor->quantized = quantized_make(tensor, quantization);
    tensor->quantized.scale_dtype = tensor->dtype;
    tensor->quantized.seed = tensor->seed;
    tensor->quantized.spread = tensor->spread;
}
