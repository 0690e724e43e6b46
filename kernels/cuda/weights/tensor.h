/* Brings one tensor to the GPU, where a kernel converts or packs it. */
#pragma once

#include "kernels/cuda/host/context.h"
#include "kernels/cuda/weights/pack.h"
#include "kernels/cuda/weights/upload.h"
#include "kernels/device.h"

struct uploader {
    struct context *context;
    struct upload *upload;
};

/* Converts a tensor that is not quantized into rows of `dtype` that lie `width` apart. */
void tensor_convert(struct uploader uploader, const struct tensor *tensor, void *target,
                    enum dtype dtype, uint32_t width);
/* Puts any tensor into the job's target, whatever its format. The caller sets only the job's
 * `target`, `first_output` and `order`. This may temporarily take GPU memory of up to three times
 * the tensor's size. */
bool tensor_place(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                  struct error *error);
