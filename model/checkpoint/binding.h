/* Finds the tensors of one weight in a checkpoint, whether its parts are stored apart or fused. */
#pragma once

#include "kernels/program.h"
#include "model/checkpoint/checkpoint.h"
#include "model/config/model_config.h"

/* Afterwards the weight's `fused` is zeroed, unless that is how the checkpoint stores it. */
bool binding_find(struct program_weight *weight, const struct checkpoint *checkpoint,
                  const struct quantization *quantization, struct error *error);
