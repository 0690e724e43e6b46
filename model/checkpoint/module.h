/* The tensors of one module of a checkpoint, by role: "weight", "bias", "weight_scale" and so on.
 *
 * A module named M has the tensors M.weight, M.bias and M.weight_scale. A parameter named P, such
 * as a stack of experts, has P, P_bias and P_scale in those roles. */
#pragma once

#include "model/checkpoint/checkpoint.h"

struct module {
    const struct checkpoint *checkpoint;
    const char *name;
    bool is_parameter;
    uint32_t experts; /* if not 0, every tensor is a stack of this many */
    uint32_t expert;  /* the one of them to take */
};

struct tensor_name {
    char text[192];
};

struct tensor_name module_tensor_name(struct module module, const char *role);
bool module_has(struct module module, const char *role);
/* In these two, the extent is that of one expert. */
bool module_has_shape(struct module module, const char *role, struct extent extent);
/* As checkpoint_get. */
bool module_get(struct module module, const char *role, enum element element, struct extent extent,
                struct tensor *tensor, struct error *error);
