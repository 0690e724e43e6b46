/* A module's matrix in a checkpoint, whether it is one tensor or several quantized ones. */
#pragma once

#include "model/checkpoint/checkpoint.h"
#include "model/config/model_config.h"

bool matrix_is_stored(const struct checkpoint *checkpoint, const char *module);
/* Sets the data and dtype, or else `quantized`, of a tensor that has its rows and columns. */
bool matrix_get(struct tensor *tensor, const struct checkpoint *checkpoint,
                const struct quantization *quantization, const char *module, struct error *error);
/* Turns a tensor that has no data into a random one, in the 4-bit format of `quantization`. */
void matrix_draw_4_bit(struct tensor *tensor, const struct quantization *quantization);
