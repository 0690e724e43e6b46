/* Launchers of the GEMM kernels for packed matrices. */
#pragma once

#include "kernels/cuda/experts/routes.h"
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/inputs.h"
#include "kernels/cuda/weights/packed.h"

EXTERN_C_BEGIN

/* What makes a GEMM grouped: its rows are sorted by expert, and each has its expert's matrix. */
struct row_groups {
    const struct row_tile *tiles; /* `max_tiles` of them; any past the count have no rows */
    const uint32_t *tile_count;
    const uint32_t *sources; /* the row of the input that each row reads; NULL for its own */
    uint32_t max_tiles;
    uint32_t tile_rows; /* the most in one tile */
    uint32_t experts;
    uint64_t expert_bytes; /* from one expert's codes, scales or bias to the next's */
    bool is_known_early;   /* the tiles may be read before pdl_wait */
};

/* `gemm.matrix` is used only with FORMAT_DTYPE, and `gemm.shape.inputs` is the width of an input
 * row. On tensor cores, a gated matrix stores its activation, which is half as wide. */
struct packed_gemm {
    struct packed matrix; /* in a grouped GEMM, the first expert's */
    struct gemm gemm;
    const float *bias;        /* only of a gated matrix, or of experts; may be NULL */
    struct fp8_inputs inputs; /* for FP8 on tensor cores, in place of gemm.input */
    struct row_groups groups; /* zeroed unless the GEMM is grouped */
};

enum {
    GEMM_PORTABLE_TILE_ROWS = 32,
};

void gemm_fp8_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_fp8_hopper_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_4_bit_launch(const struct stream *stream, struct packed_gemm gemm);
/* This one is in gemm_narrow.cu, and takes up to GEMM_NARROW_ROWS rows. It is for FORMAT_DTYPE, and
 * for FP8 that keeps its inputs. */
void gemm_narrow_packed_launch(const struct stream *stream, struct packed_gemm gemm);
/* Takes FORMAT_DTYPE or strips, grouped or not, but no `sources`. */
void gemm_hopper_launch(const struct stream *stream, struct packed_gemm gemm);
/* The tile_rows that suit gemm_hopper_launch when an expert has about this many rows. */
uint32_t gemm_hopper_tile_rows(const struct stream *stream, const struct packed *matrix,
                               uint32_t expert_rows);
/* Takes any format, grouped or not, but no `sources`. It applies no activation: a gated matrix
 * stores its gates and ups, plus any bias. */
void gemm_portable_launch(const struct stream *stream, struct packed_gemm gemm);

EXTERN_C_END
