/* Finds the back end for a device: the CPU's is built in, and CUDA's is a module that is loaded
 * only when a GPU is wanted, so one install runs on machines with and without CUDA. */
#pragma once

#include "kernels/device.h"

struct backend {
    const struct device_ops *ops;
    int ordinal;
    const struct cuda_module *module; /* NULL for a CPU */
};

/* `devices` names one device, as in troupe_options. NULL means GPU 0 if the machine has one, and
 * otherwise the CPU. A GPU that is present but unusable is an error, which names --devices cpu. */
bool backend_find(struct backend *backend, const char *devices, struct error *error);
/* Binds the calling thread, and the threads that it starts, to the allowed CPUs of the GPU's NUMA
 * node, if there are any. The thread's memory then comes from that node too. */
void backend_move_near(const struct backend *backend, const struct log *log);
/* Only for a GPU. The version is 10000 * major + 100 * minor + patch. */
bool backend_nccl_version(const struct backend *backend, int *version, struct error *error);
/* The CPUs that this process may use. */
uint32_t backend_cpu_count(void);
