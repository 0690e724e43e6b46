/* How far back each layer attends. */
#pragma once

#include "model/builder/builder.h"

/* The config's sliding_window, or `usual` if it is absent. WINDOW_WHOLE if it is null. */
uint32_t window_read(struct builder *builder, uint32_t usual);
/* The same for a family with no windows. It refuses a window that is shorter than the context. */
uint32_t window_refuse(struct builder *builder);

/* The window of the layer that is being built. The config's layer_types says whether that layer
 * slides, and `slides` decides if the config has no layer_types. */
uint32_t window_of_layer(struct builder *builder, uint32_t window, bool slides);
