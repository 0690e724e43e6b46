/* Which format a weight takes on the GPU, and in which order its inputs lie. It needs no GPU. */
#pragma once

#include "kernels/cuda/weights/packed.h"
#include "kernels/device.h"
#include "runtime/arena.h"

struct weight_format {
    enum format format;
    uint32_t inputs;
    uint32_t group_shift;
    /* The parts' column for each input, or NO_COLUMN. NULL if they lie as they are stored. */
    int32_t *order;
    bool is_widened; /* some part is quantized, but the parts share no format */
};

/* `order` is allocated in the arena. */
bool weight_format_choose(struct weight_format *chosen, const struct weight_source *source,
                          struct arena *arena, struct error *error);
