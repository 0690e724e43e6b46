/* The CUDA back end's state. Outside device.c, every function that takes it expects the context to
 * have been entered. */
#pragma once

#include "kernels/cuda/collective/group.h"
#include "kernels/cuda/gemm/gemm_dispatch.h"
#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/host/exit_guard.h"
#include "kernels/cuda/host/sizes.h"
#include "kernels/cuda/rowwise/chain.h"
#include "kernels/cuda/sample/sample.h"
#include "kernels/cuda/transfer.h"
#include "kernels/cuda/weights/packed.h"
#include "kernels/cuda/weights/upload.h"
#include "kernels/device.h"

/* The experts of one matmul. They have one format, and lie one after another in one allocation. */
struct expert_stack {
    weight_id first;
    uint32_t count;
    uint32_t picks;
    uint64_t expert_bytes; /* 0 until one of them is loaded */
};

struct weight {
    float *vector; /* a norm has only this and `width` */
    struct packed matrix;
    float *bias;    /* may be NULL */
    int32_t *order; /* as in a pack_job */
    uint32_t width; /* of its input rows, padded */
    /* These three are set before the weight is loaded. */
    enum gemm_output output;
    enum activation activation;
    struct expert_stack *stack; /* NULL unless it is an expert */
};

/* Workspace that only some formats need. It grows as their weights load. */
struct scratch_buffer {
    void *memory;
    uint64_t bytes;
};

struct format_scratch {
    struct scratch_buffer reordered;
    struct scratch_buffer input_codes;
    struct scratch_buffer input_scales;
    struct scratch_buffer unpacked;
};

/* One step on its way through the GPU. */
struct queued_step {
    char *pinned_step;
    struct plan_result *pinned_results;
    struct plan_result *results;
    uint32_t result_count;
    uint32_t *pinned_experts_read; /* since the device opened, modulo 2^32 */
    cudaEvent_t done;
};

struct gpu {
    struct device device;
    struct device_config config;
    struct context context;
    struct exit_guard guard;
    struct gemm_dispatch gemm_dispatch;
    struct group group;
    struct step_builder step_builder;
    struct upload upload;
    void *regions[REGION_COUNT];
    struct format_scratch scratch;
    struct sampler sampler;
    struct kv_pool kv_pool;
    bool has_widened; /* a quantized weight, and has warned of it */

    struct compiled compiled;
    struct weight *weights; /* by weight_id */
    void **buffers;         /* of the compiled program */
    /* Where each value lies, with a row for each token or sample. Only an OP_SELECT changes one. */
    void **values;
    struct step step;   /* the one that is being launched or recorded */
    struct chain chain; /* its operations on rows that wait to be launched together */
    struct routes routes;
    struct row_groups groups; /* of the latest OP_ROUTE */
    uint32_t experts_read;    /* as in queued_step, up to the last step that was reported */

    cudaGraphExec_t *graphs; /* for each bucket of rows */
    uint32_t graph_count;

    struct queued_step queued_steps[DEVICE_STEPS_IN_FLIGHT];
    uint64_t launched;
    uint64_t reported;
    cudaError_t launch_status; /* the first failure */
};

static inline struct gpu *gpu_of(struct device *device)
{
    return (struct gpu *)device;
}
