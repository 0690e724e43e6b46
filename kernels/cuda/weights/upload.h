/* The way from host memory to the GPU: through pinned buffers, which the host fills by
 * turns while the GPU reads the other. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

enum {
    UPLOAD_BUFFERS = 2,
};

struct upload {
    size_t bytes; /* of each buffer */
    char *pinned[UPLOAD_BUFFERS];
    cudaEvent_t copied[UPLOAD_BUFFERS];
    char *device_buffer; /* a buffer on the GPU, for numbers that are yet to be converted */
    uint32_t count;
};

/* A stretch of some rows, counted as if there were no gaps between them. */
struct strided_bytes {
    const char *rows;
    size_t row_bytes;
    size_t stride_bytes;
    size_t first_byte;
    size_t bytes;
};

/* Starts to move a stretch to the GPU. Its source is free again on return. */
void upload_send(struct upload *upload, cudaStream_t stream, void *target,
                 struct strided_bytes source);
