/* Finds the back end for a device: the CPU's is built in, and CUDA's is a module that is loaded
 * only when a GPU is wanted, so one install runs on machines with and without CUDA. */
#pragma once

#include "kernels/device.h"

struct backend {
    const struct device_ops *ops;
    int ordinal;
};

/* `devices` names one, as in troupe_options. With NULL, it takes GPU 0 if the machine shows one and
 * the CPU if not. A GPU that is present but unusable is an error, which names --devices cpu. */
bool backend_find(struct backend *backend, const char *devices, struct error *error);
/* Whether it can be one of that many ranks. */
bool backend_check_ranks(const struct backend *backend, uint32_t ranks, struct error *error);
/* The CPUs that this process may use. */
uint32_t backend_cpu_count(void);
