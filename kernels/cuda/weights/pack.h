/* Launchers of the kernels that pack and unpack quantized matrices. */
#pragma once

#include "kernels/cuda/stream.h"
#include "kernels/cuda/weights/packed.h"
#include "kernels/quantized.h"
#include "kernels/range.h"

EXTERN_C_BEGIN

/* Packs one tensor into a zeroed matrix. Everything that this points to is on the GPU. */
struct pack_job {
    struct packed target;
    uint32_t first_output;
    const int32_t *order; /* the tensor's column for each input; NULL if they are the same */
    struct range rows;    /* this and `columns` locate the tensor within `stored` */
    struct range columns;
    struct quantized stored;
    /* The part of `stored` that holds the tensor's codes. No other codes are on the GPU. */
    struct quantized submatrix;
    uint32_t submatrix_row;
    uint32_t submatrix_column;
};

void pack_launch(const struct stream *stream, struct pack_job job);
/* The same, but dequantized to the stream's dtype, for a target that is not packed. */
void widen_launch(const struct stream *stream, struct pack_job job);
/* Rounds a matrix with no padding to FP8 codes in the same order, and a scale for each row. */
void weights_round_launch(const struct stream *stream, const void *source, enum dtype dtype,
                          float *scales, uint8_t *codes, uint32_t rows, uint32_t columns);
/* Writes the first `width` inputs of each output in the stream's dtype. It takes no experts. */
void unpack_launch(const struct stream *stream, struct packed matrix, void *target, uint32_t width);

EXTERN_C_END
