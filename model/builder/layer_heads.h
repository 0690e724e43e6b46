/* Heads that differ between layers. */
#pragma once

#include "model/builder/builder.h"

/* The heads of every layer of one type. per_layer_config gives them if the config has it, and
 * otherwise they are `usual`. `slides` says whether a layer has sliding_attention. */
struct heads layer_heads_read(struct builder *builder, bool (*slides)(struct builder *, uint32_t),
                              bool is_sliding, struct heads usual);
