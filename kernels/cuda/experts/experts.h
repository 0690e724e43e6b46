/* Launchers of the kernels that route a step's rows to experts, and multiply them there. */
#pragma once

#include "kernels/cuda/experts/routes.h"
#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/rowwise/rowwise.h"
#include "kernels/routing.h"

EXTERN_C_BEGIN

enum {
    ROUTER_FUSED_ROWS = 16,
    ROUTER_FUSED_ROW_BYTES = 11 << 10, /* five such rows fit the shared memory of any GPU */
    GROUPED_FEW_TILE_ROWS = 8,
    GROUPED_SOME_TILE_ROWS = 16,
    GROUPED_MANY_TILE_ROWS = 64,
};

struct router {
    struct routing routing;
    struct routes routes;
    /* If it has a weight, it makes the input. Only a fused router takes one. */
    struct rms_norm norm;
    const void *input;
    const void *matrix;
    const float *bias; /* this and the next two may be NULL */
    const float *choice_bias;
    const float *expert_scales;
    float scale;
    uint32_t width;
    uint32_t rows;
    const struct step_row *step_rows; /* a padding row picks no expert; NULL if there are none */
    uint32_t tile_rows;
    uint32_t max_tiles;
    bool uses_tensor_cores; /* router_launch sets it */
};

/* Copies each pick's input to its grouped row. */
struct expert_gather {
    struct routes routes;
    struct row_groups groups;
    const void *source;
    void *target;
    const int32_t *order; /* the first expert's order of the inputs; NULL keeps their order */
    uint32_t source_width;
    uint32_t target_width;
    uint32_t pick_count; /* of all rows */
    uint32_t row_picks;  /* 0 if the source's rows are already grouped */
};

/* Whether the router takes one launch, which can include its norm. */
static inline bool router_is_fused(const struct stream *stream, uint32_t rows, uint32_t width)
{
    return rows <= ROUTER_FUSED_ROWS &&
           width * dtype_bytes(stream->dtype) <= ROUTER_FUSED_ROW_BYTES;
}

/* Fills the routes: the logits, the picks, and the tiles of grouped rows. */
void router_launch(const struct stream *stream, struct router router);
void expert_gather_launch(const struct stream *stream, struct expert_gather gather);
/* The grouped GEMM on mma, for FORMAT_DTYPE or strips, and tiles of up to
 * GROUPED_MANY_TILE_ROWS. The next kernel starts only once the router has ended. */
void gemm_grouped_launch(const struct stream *stream, struct packed_gemm gemm);

EXTERN_C_END
