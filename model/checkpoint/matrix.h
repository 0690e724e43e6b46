/* A module's matrix in a checkpoint, whether it is one tensor or several quantized ones. */
#pragma once

#include "model/checkpoint/module.h"
#include "model/config/model_config.h"

struct matrix_options {
    const struct quantization *quantization;
    bool is_expert;
    bool is_interleaved; /* as in struct fused_tensor */
};

bool matrix_is_stored(struct module module);
/* Sets the data and dtype, or else `quantized`, of a tensor that has its rows and columns. */
bool matrix_get(struct tensor *tensor, struct module module, struct matrix_options options,
                struct error *error);
/* Makes a quantized tensor a plain one in float32, which the reader will dequantize. */
bool matrix_dequantize(struct tensor *tensor, struct arena *arena, struct error *error);
/* Turns a tensor that has no data into a random one, in the 4-bit format of `quantization`. */
void matrix_draw_4_bit(struct tensor *tensor, const struct quantization *quantization);
