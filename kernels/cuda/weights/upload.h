/* Copies host memory to the GPU through two pinned buffers. The host fills one while the GPU reads
 * the other. */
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
    char *device_buffer; /* holds numbers that are yet to be converted */
    uint32_t count;
};

/* A range of bytes in strided rows. `first_byte` and `bytes` count as if the rows had no gaps
 * between them. */
struct strided_bytes {
    const char *rows;
    size_t row_bytes;
    size_t stride_bytes;
    size_t first_byte;
    size_t bytes;
};

/* Starts to copy the bytes to the GPU. The source may be reused as soon as this returns. */
void upload_send(struct upload *upload, cudaStream_t stream, void *target,
                 struct strided_bytes source);
