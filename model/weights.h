/* Binds each weight that a program declares to its tensors in a checkpoint, or gives it a seed. */
#pragma once

#include "kernels/program.h"
#include "model/checkpoint/checkpoint.h"
#include "model/config/model_config.h"

/* With NULL for the checkpoint, the weights are random. Otherwise the checkpoint decides the
 * config's dtype and tied_head. A tied head is removed from the program's weights. */
bool weights_bind(struct program *program, struct model_config *config,
                  const struct checkpoint *checkpoint, struct error *error);

/* These are the weights that get quantized. */
static inline bool weight_is_layer_matrix(const struct program_weight *weight)
{
    enum weight_kind kind = weight->source.kind;
    return weight->layer != NO_LAYER && (kind == WEIGHT_MATRIX || kind == WEIGHT_GATE_UP);
}
