/* The stream that kernels run on, and the rules for their launchers.
 *
 * The C half of this back end reaches the CUDA C++ half only through launchers, which a header in
 * each folder declares. A launcher never allocates or waits, and its failure shows in
 * cudaGetLastError. A `void *` points at numbers in the stream's dtype. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/step.h"
#include "kernels/dtype.h"

#ifdef __cplusplus
#define EXTERN_C_BEGIN extern "C" {
#define EXTERN_C_END }
#else
#define EXTERN_C_BEGIN
#define EXTERN_C_END
#endif

EXTERN_C_BEGIN

/* Where kernels run, and which of their variants the GPU supports. */
struct stream {
    cudaStream_t handle;
    enum dtype dtype;
    uint32_t multiprocessors;
    uint32_t shared_bytes; /* the most that a block may have */
    bool uses_tensor_cores;
    bool is_hopper; /* the code for this GPU has wgmma, which only sm_90a has */
    /* Programmatic dependent launch: a kernel may start, and fetch weights, while the one before it
     * ends. */
    bool uses_pdl;
};

/* The architecture that the code for the current GPU was compiled for: 90 for sm_90. */
cudaError_t kernels_architecture(int *architecture);

EXTERN_C_END
