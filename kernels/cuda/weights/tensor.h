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

/* For one that is not quantized: into rows of `dtype` that lie `width` apart. */
void tensor_convert(struct uploader uploader, const struct tensor *tensor, void *target,
                    enum dtype dtype, uint32_t width);
/* For any: into the job's target, whatever its format. Of the job, only that, `first_output` and
 * `order` are given. It may borrow GPU memory, for up to three times what the tensor takes. */
bool tensor_place(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                  struct error *error);
