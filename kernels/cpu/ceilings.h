/* Measures this machine's peak memory bandwidth and arithmetic rate. */
#pragma once

#include "kernels/device.h"

/* As in device_ops. Of `config` it reads only the kernels, the threads and the allocator. */
bool ceilings_measure(const struct device_config *config, struct device_ceilings *ceilings,
                      struct error *error);
