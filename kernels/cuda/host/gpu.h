/* The CUDA back end's state, and the files that work on it. All but device.c expect the context to
 * have been entered. */
#pragma once

#include "kernels/cuda/collective/group.h"
#include "kernels/cuda/gemm/gemm_dispatch.h"
#include "kernels/cuda/host/exit_guard.h"
#include "kernels/cuda/host/sizes.h"
#include "kernels/cuda/weights/packed.h"
#include "kernels/cuda/weights/upload.h"
#include "kernels/device.h"

struct weight {
    float *vector; /* a norm has this, and any other weight the rest */
    struct packed matrix;
    float *bias;             /* may be NULL */
    int32_t *order;          /* as in a pack_job */
    uint32_t width;          /* of the rows that it is applied to */
    enum gemm_output output; /* set before the weight is loaded */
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
    struct step step; /* the one that is being launched or recorded */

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

/* output = input * weight. A gated weight gives its activation. Any other weight's bias is added
 * only to float32 output; otherwise the next kernel adds it, without rounding. */
struct linear {
    struct rms_norm norm; /* makes the input, if it has a weight */
    const void *input;    /* if there is no norm */
    const struct weight *weight;
    void *output;
    void *gate_up; /* for a gated weight: where some kernels store the gates and ups on the way */
    uint32_t rows;
};

/* workspace.c */
bool workspace_reserve(struct gpu *gpu, struct error *error);
bool workspace_add_pool(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks,
                        struct error *error);
/* Destroys the events; the memory goes with the context. */
void workspace_release(struct gpu *gpu);

/* weight.c */
bool weight_upload(struct gpu *gpu, struct weight *weight, const struct weight_source *source,
                   struct error *error);

/* ceilings.c, which needs no workspace */
bool ceilings_time(struct gpu *gpu, struct device_ceilings *ceilings, struct error *error);

/* projection.c */
/* Readies the workspace and the multiplier for a weight that has just been loaded. */
bool linear_prepare(struct gpu *gpu, const struct weight *weight, struct error *error);
void linear_launch(struct gpu *gpu, struct linear linear);

/* forward.c */
/* Compiles the program, and chooses a kernel for each of its matmuls. */
bool forward_prepare(struct gpu *gpu, struct error *error);
/* Launches the program over gpu->step, but for its OP_SAMPLE. */
void forward_launch(struct gpu *gpu);
/* The arguments of the kernels of one operation. */
struct rope forward_rope(const struct gpu *gpu, const struct instruction *instruction);
struct attention forward_attention(const struct gpu *gpu, const struct op *op);
void forward_attend(const struct gpu *gpu, struct attention attention);

/* step_queue.c */
/* What the driver will yet take for graphs and code. */
uint64_t step_queue_reserve_bytes(const struct gpu *gpu);
bool step_queue_warm_up(struct gpu *gpu, struct error *error);
void step_queue_launch(struct gpu *gpu, const struct plan *plan, struct plan_result *results);
enum device_poll step_queue_poll(struct gpu *gpu, struct error *error);
/* Waits for the stream, and destroys the graphs. Another warm-up may follow. */
void step_queue_drain(struct gpu *gpu);
