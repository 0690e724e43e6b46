/* How far back each layer attends. */
#pragma once

#include "model/builder/builder.h"

/* The config's sliding_window, or `usual` if it is absent. WINDOW_WHOLE if it is null. */
uint32_t window_read(struct builder *builder, uint32_t usual);
/* The same for a family with no windows. It refuses a window that is shorter than the context. */
uint32_t window_refuse(struct builder *builder);
/* Returns `window`, for a family whose layers all have it. It refuses layer_types that differ. */
uint32_t window_in_every_layer(struct builder *builder, uint32_t window);

/* Whether layer_types gives a layer sliding_attention. `usual` if the config has no layer_types. */
bool layer_slides(struct builder *builder, uint32_t layer, bool usual);
/* The window of the layer that is being built. `slides` is the `usual` of layer_slides. */
uint32_t window_of_layer(struct builder *builder, uint32_t window, bool slides);
