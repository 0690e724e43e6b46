/* What follows from a GPU's compute capability, written as 70 for 7.0. It needs no CUDA. */
#pragma once

#include "kernels/device.h"

enum {
    FIRST_SUPPORTED = 70,
    FIRST_IN_CUDA_13 = 75,
    FIRST_WITH_TENSOR_CORES = 80, /* with the mma shapes that this back end uses, and bfloat16 */
    FIRST_WITH_PDL = 90,
};

static inline enum dtype capability_dtype(int capability, const struct device_config *config)
{
    bool is_unfit = config->dtype == DTYPE_BFLOAT16 && capability < FIRST_WITH_TENSOR_CORES;
    return config->dtype_is_auto && is_unfit ? DTYPE_FLOAT16 : config->dtype;
}

/* Explains why a build has no code for a GPU. `toolkit` is the major version of its CUDA. */
static inline void capability_explain(int capability, int toolkit, struct error *error)
{
    int major = capability / 10;
    int minor = capability % 10;
    if (capability < FIRST_SUPPORTED)
        error_format(error, TROUPE_UNSUPPORTED, NULL,
                     "it has compute capability %d.%d, and Troupe needs 7.0. Use a newer GPU",
                     major, minor);
    else if (capability < FIRST_IN_CUDA_13 && toolkit >= 13)
        error_format(error, TROUPE_UNSUPPORTED, NULL,
                     "it has compute capability %d.%d, which CUDA 13 dropped, and Troupe was built "
                     "with CUDA %d. Build with CUDA 12",
                     major, minor, toolkit);
    else
        error_format(error, TROUPE_UNSUPPORTED, NULL,
                     "this build has no code for compute capability %d.%d. Build with "
                     "-DCMAKE_CUDA_ARCHITECTURES=%d",
                     major, minor, capability);
}
