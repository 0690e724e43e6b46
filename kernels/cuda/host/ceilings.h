/* Measures the GPU's bandwidth and arithmetic rates. */
#pragma once

#include "kernels/cuda/host/gpu.h"

/* It needs no program and no workspace. */
bool ceilings_time(struct gpu *gpu, struct device_ceilings *ceilings, struct error *error);
