/* Finds the back end for a device: the CPU's is built in, and CUDA's is a module that is loaded
 * only when a GPU is wanted, so one install runs on machines with and without CUDA. */
#pragma once

#include "kernels/device.h"

struct backend {
    const struct device_ops *ops;
    int ordinal;
};

/* `devices` is as in troupe_options. With NULL, it takes GPU 0 if the machine shows one and the CPU
 * if not. A GPU that is present but unusable is an error, which names --devices cpu. */
bool backend_find(struct backend *backend, const char *devices, struct error *error);
