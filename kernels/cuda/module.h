/* What libtroupe-cuda.so exports to the library that loads it. */
#pragma once

#include "kernels/device.h"

#define CUDA_MODULE_FILE "libtroupe-cuda.so"
#define CUDA_MODULE_SYMBOL "troupe_cuda_module"

struct cuda_module {
    /* The version, and a hash of the headers that both sides share. This is the first member in
     * every version. */
    const char *interface;
    /* Whether the driver is new enough for the toolkit that built the module. */
    bool (*driver_check)(struct error *error);
    /* Writes an address such as "0000:3B:00.0". Returns false if the driver does not know it. */
    bool (*pci_address)(int ordinal, char *address, int size);
    /* The version is 10000 * major + 100 * minor + patch. */
    bool (*nccl_version)(int *version, struct error *error);
    const struct device_ops *ops;
};
