/* Loads one weight onto the GPU. */
#pragma once

#include "kernels/cuda/host/gpu.h"

bool weight_upload(struct gpu *gpu, struct weight *weight, const struct weight_source *source,
                   struct error *error);
