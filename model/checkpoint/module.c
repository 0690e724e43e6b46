/* Spells the names of a module's tensors, and takes one expert out of a stack. */
#include "model/checkpoint/module.h"

#include <stdio.h>
#include <string.h>

struct tensor_name module_tensor_name(struct module module, const char *role)
{
    const char *separator = module.is_parameter ? "_" : ".";
    if (module.is_parameter && strncmp(role, "weight", strlen("weight")) == 0) {
        role += strlen("weight");
        separator = "";
    }
    struct tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", module.name, separator, role);
    return name;
}

bool module_has(struct module module, const char *role)
{
    return checkpoint_has(module.checkpoint, module_tensor_name(module, role).text);
}

bool module_has_shape(struct module module, const char *role, struct extent extent)
{
    extent.experts = module.experts;
    return checkpoint_has_shape(module.checkpoint, module_tensor_name(module, role).text, extent);
}

bool module_get(struct module module, const char *role, enum element element, struct extent extent,
                struct tensor *tensor, struct error *error)
{
    extent.experts = module.experts;
    if (!checkpoint_get(module.checkpoint, module_tensor_name(module, role).text, element, extent,
                        tensor, error))
        return false;
    if (!module.experts)
        return true;
    struct stored_tensor *expert =
        arena_copy(module.checkpoint->snapshot->arena, tensor->data, sizeof *expert);
    if (!expert)
        return error_no_memory(error);
    uint64_t bytes = (expert->end - expert->begin) / module.experts;
    expert->begin += module.expert * bytes;
    expert->end = expert->begin + bytes;
    tensor->data = expert;
    return true;
}
