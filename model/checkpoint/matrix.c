/* The tensors of a module say whether it is quantized, and the settings say how.
 * Always: every read that kernels/quantized.h makes of the result lies inside those tensors. */
#include "model/checkpoint/matrix.h"

#include <stdio.h>

#include "model/config/quantization.h"
#include "runtime/integer.h"

struct module {
    const struct checkpoint *checkpoint;
    const char *name;
};

struct tensor_name {
    char text[160];
};

static struct tensor_name name_of(struct module module, const char *role)
{
    struct tensor_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", module.name, role);
    return name;
}

static bool module_has(struct module module, const char *role)
{
    return checkpoint_has(module.checkpoint, name_of(module, role).text);
}

static bool module_get(struct module module, const char *role, enum element element,
                       struct extent extent, const uint8_t **bytes, struct error *error)
{
    struct tensor stored;
    if (!checkpoint_get(module.checkpoint, name_of(module, role).text, element, extent, &stored,
                        error))
        return false;
    *bytes = stored.data;
    return true;
}

static bool scales_get(struct quantized *q, struct module module, const char *role,
                       struct extent extent, struct error *error)
{
    struct tensor scales;
    if (!checkpoint_get(module.checkpoint, name_of(module, role).text, ELEMENT_FLOAT, extent,
                        &scales, error))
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

/* The shape of the scales shows whether there is one for the tensor or one for each row. Any other
 * shape means blocks. */
static bool fp8_get(struct quantized *q, struct module module, struct error *error)
{
    const struct {
        struct extent extent;
        uint32_t group_rows;
    } forms[] = {{{0, 1}, q->rows}, {{1, 1}, q->rows}, {{0, q->rows}, 1}, {{q->rows, 1}, 1}};
    const char *role = fp8_scale_role(module);
    struct extent extent = {divide_up(q->rows, q->group_rows), quantized_group_count(q)};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (checkpoint_has_shape(module.checkpoint, name_of(module, role).text, forms[i].extent)) {
            extent = forms[i].extent;
            q->group_rows = forms[i].group_rows;
            q->group_columns = q->columns;
        }
    }
    return module_get(module, "weight", ELEMENT_FP8, (struct extent){q->rows, q->columns},
                      &q->codes, error) &&
           scales_get(q, module, role, extent, error);
}

static bool groups_get(struct quantized *q, struct module module, struct error *error)
{
    const uint8_t *handle;
    if (!module_get(module, "g_idx", ELEMENT_INT32, (struct extent){0, q->columns}, &handle, error))
        return false;
    /* Devices index by these, so the bytes that are checked must be the bytes that they get. */
    const struct stored_tensor *stored = (const void *)handle;
    q->groups = (const uint8_t *)snapshot_keep(module.checkpoint->snapshot, stored->entry,
                                               stored->begin, stored->end - stored->begin, error);
    if (!q->groups)
        return false;
    bool is_in_order = true;
    for (uint32_t column = 0; column < q->columns; column++) {
        uint32_t group = quantized_group(q, column);
        if (group >= quantized_group_count(q))
            return error_set(error, TROUPE_CORRUPT,
                             "%.400s: %s.g_idx puts column %u in group %d, but there are %u "
                             "groups. Download the model again",
                             module.checkpoint->folder, module.name, column, (int32_t)group,
                             quantized_group_count(q));
        is_in_order &= group == column / q->group_columns;
    }
    if (is_in_order)
        q->groups = NULL;
    return true;
}

static bool four_bit_get(struct quantized *q, struct module module, bool is_reordered,
                         struct error *error)
{
    bool is_gptq = q->packing == PACKING_GPTQ;
    if (q->rows % CODES_PER_WORD || (is_gptq && q->columns % CODES_PER_WORD))
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%.400s: %s is %u by %u, which does not pack into words of %d codes. "
                         "Leave that module unquantized",
                         module.checkpoint->folder, module.name, q->rows, q->columns,
                         CODES_PER_WORD);
    uint32_t groups = quantized_group_count(q);
    uint32_t row_words = q->rows / CODES_PER_WORD;
    struct extent codes = is_gptq ? (struct extent){q->columns / CODES_PER_WORD, q->rows}
                                  : (struct extent){q->columns, row_words};
    if (!module_get(module, "qweight", ELEMENT_INT32, codes, &q->codes, error) ||
        !module_get(module, "qzeros", ELEMENT_INT32, (struct extent){groups, row_words}, &q->zeros,
                    error) ||
        !scales_get(q, module, "scales", (struct extent){groups, q->rows}, error))
        return false;
    bool has_order = is_gptq && (module_has(module, "g_idx") || (is_reordered && groups > 1));
    return !has_order || groups_get(q, module, error);
}

bool matrix_is_stored(const struct checkpoint *checkpoint, const char *module)
{
    struct module stored = {checkpoint, module};
    return module_has(stored, "weight") || module_has(stored, "qweight");
}

static bool error_unexplained(struct module module, const char *role, struct error *error)
{
    return error_set(error, TROUPE_UNSUPPORTED,
                     "%.400s has %s, but no quantization_config in config.json that explains "
                     "it. " QUANTIZATION_ADVICE,
                     module.checkpoint->folder, name_of(module, role).text);
}

/* Either of the module's two tensors is enough, so that the error for a missing tensor names that
 * tensor. */
static bool module_is_fp8(struct module module, const struct tensor *tensor)
{
    const uint8_t *codes;
    struct error ignored;
    return module_has(module, fp8_scale_role(module)) ||
           module_get(module, "weight", ELEMENT_FP8, (struct extent){tensor->rows, tensor->columns},
                      &codes, &ignored);
}

bool matrix_get(struct tensor *tensor, const struct checkpoint *checkpoint,
                const struct quantization *quantization, const char *module, struct error *error)
{
    struct module stored = {checkpoint, module};
    if (module_has(stored, "qweight")) {
        if (!packing_is_4_bit(quantization->packing))
            return error_unexplained(stored, "qweight", error);
        tensor->quantized = quantized_make(tensor, quantization);
        return four_bit_get(&tensor->quantized, stored, quantization->is_reordered, error);
    }
    if (quantization->packing == PACKING_FP8 && module_is_fp8(stored, tensor)) {
        tensor->quantized = quantized_make(tensor, quantization);
        return fp8_get(&tensor->quantized, stored, error);
    }
    if (module_has(stored, fp8_scale_role(stored)))
        return error_unexplained(stored, fp8_scale_role(stored), error);
    return checkpoint_get(checkpoint, name_of(stored, "weight").text, ELEMENT_FLOAT,
                          (struct extent){tensor->rows, tensor->columns}, tensor, error);
}

void matrix_draw_4_bit(struct tensor *tensor, const struct quantization *quantization)
{
    tensor->quantized = quantized_make(tensor, quantization);
    tensor->quantized.scale_dtype = tensor->dtype;
    tensor->quantized.seed = tensor->seed;
    tensor->quantized.spread = tensor->spread;
}
