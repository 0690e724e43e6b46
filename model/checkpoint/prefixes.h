/* A multimodal checkpoint keeps its text model under a prefix. Families name their modules without
 * one: "model.layers.0.mlp.up_proj" and "lm_head". */
#pragma once

#include "kernels/program.h"
#include "model/checkpoint/checkpoint.h"

/* Gives every module of the program the name that it has in the checkpoint. */
bool prefixes_apply(struct program *program, const struct checkpoint *checkpoint,
                    struct error *error);
