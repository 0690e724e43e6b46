/* Which format a weight takes on the GPU, and in which order its inputs lie. It needs no GPU. */
#pragma once

#include "kernels/cuda/weights/packed.h"
#include "kernels/program.h"
#include "runtime/arena.h"

struct weight_format {
    enum format format;
    uint32_t inputs;
    uint32_t group_shift;
    bool is_reordered; /* the inputs do not lie as they are stored */
    bool is_widened;   /* some part is quantized, but the parts share no format */
};

/* These three take scratch from the arena, and return false or NULL if memory runs out. */
bool weight_format_choose(struct weight_format *chosen, const struct weight_source *source,
                          struct arena *arena);
/* One format for all of a matmul's experts. It reads no codes or scales. */
bool experts_format_choose(struct weight_format *chosen, const struct program_weight *experts,
                           uint32_t count, struct arena *arena);
/* For a format that is reordered: the tensor's column for each input, or NO_COLUMN. */
int32_t *weight_order_make(const struct weight_format *format, const struct tensor *tensor,
                           struct arena *arena);
