/* The weights that a config implies, each traced to its tensors in a checkpoint or given a seed. */
#pragma once

#include "model/checkpoint/checkpoint.h"
#include "model/model.h"

/* A list holds these, then LAYER_WEIGHTS for each layer. */
enum model_weight {
    MODEL_EMBEDDING,
    MODEL_FINAL_NORM,
    MODEL_HEAD, /* has no parts if it is tied */
    MODEL_WEIGHTS,
};

enum layer_weight {
    LAYER_ATTENTION_NORM,
    LAYER_QKV,
    LAYER_QUERY_NORM, /* these two have no parts in most models */
    LAYER_KEY_NORM,
    LAYER_OUTPUT,
    LAYER_MLP_NORM,
    LAYER_GATE_UP,
    LAYER_DOWN,
    LAYER_WEIGHTS,
};

/* Where a layer's weights start in a list; for the number of layers, the list's length. */
static inline size_t weights_of_layer(uint32_t layer)
{
    return MODEL_WEIGHTS + (size_t)layer * LAYER_WEIGHTS;
}

/* Fills a zeroed list, with random weights if `checkpoint` is NULL. Otherwise the checkpoint has
 * the last word on the config's dtype and tied_head. */
bool weights_list(struct weight_source *sources, struct model_config *config,
                  const struct checkpoint *checkpoint, struct error *error);
