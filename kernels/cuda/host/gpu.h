/* The CUDA back end's state, and the files that work on it. All but device.c expect the context to
 * have been entered. */
#pragma once

#include "kernels/cuda/collective/group.h"
#include "kernels/cuda/gemm/gemm_dispatch.h"
#include "kernels/cuda/host/exit_gate.h"
#include "kernels/cuda/host/staging.h"
#include "kernels/cuda/weights/packed.h"
#include "kernels/cuda/weights/upload.h"
#include "kernels/device.h"

struct weight {
    float *vector; /* a norm has this, and any other weight the rest */
    struct packed matrix;
    float *bias;    /* may be NULL */
    int32_t *order; /* as in a pack_job */
    uint32_t width; /* of the rows that it is applied to */
};

/* The shape's sizes, padded. */
struct widths {
    uint32_t hidden;
    uint32_t qkv;
    uint32_t query;
    uint32_t mlp;
    uint32_t vocabulary;
};

/* On the GPU, with a row for each token. Nothing but zeros is ever read from a row's padding. */
struct activations {
    float *residual;
    float2 *rope_table;
    void *normed;
    void *projected; /* the merged QKV, or gate and up */
    void *queries;
    void *attended;
    void *gated;
    float *kept;         /* the residual of each sample, once the other rows are dropped */
    float *logits;       /* a row for each sample */
    float *partials;     /* a row for each segment that is computed apart */
    uint32_t *next_tile; /* one counter, by which blocks share out wide tiles */
};

/* Workspace that only some formats need. It grows as their weights load. */
struct spare {
    void *memory;
    uint64_t bytes;
};

struct spares {
    struct spare reordered;
    struct spare input_codes;
    struct spare input_scales;
    struct spare unpacked;
};

/* One step on its way through the GPU. */
struct queued_step {
    char *staged;               /* pinned */
    struct plan_result *landed; /* pinned */
    struct plan_result *results;
    uint32_t result_count;
    cudaEvent_t done;
};

struct gpu {
    struct device device;
    struct device_config config;
    struct widths widths;
    struct range tokens; /* this rank's rows of the embedding and the head */
    struct context context;
    struct exit_gate gate;
    struct gemm_dispatch gemm_dispatch;
    struct group group;
    struct stager stager;
    struct upload upload;
    struct activations activations;
    struct spares spares;
    struct sampler sampler;
    struct kv_pool kv_pool;
    float *rope_frequencies;
    bool has_widened; /* a quantized weight, and has warned of it */
    char *staged;     /* the running step's plan; the stream keeps the next one behind it */

    struct forward forward;
    struct step step;  /* the one that the forward pass is launching or recording */
    const void *inner; /* whichever activation its last operation wrote */
    float *residual;   /* with `rows` rows: the step's, or its samples' after rows_drop */
    uint32_t rows;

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

static inline bool gpu_is_in_group(const struct gpu *gpu)
{
    return gpu->config.collective.all_reduce;
}

/* output = input * weight. A gated weight gives its activation. Any other's bias is added only to
 * float32; otherwise the next kernel adds it, without rounding. */
struct projection {
    const struct weight *norm;         /* the input is the residual under this, or else `inner` */
    const struct plan_sample *samples; /* the residual's rows to take; NULL for all */
    const struct weight *weight;
    enum gemm_output kind;
    void *output;
    uint32_t rows;
};

/* workspace.c */
bool workspace_reserve(struct gpu *gpu, struct error *error);
bool workspace_add_pool(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks,
                        struct error *error);
/* Destroys the events; the memory goes with the context. */
void workspace_release(struct gpu *gpu);

/* weight.c */
const struct weight *weight_upload(struct gpu *gpu, const struct weight_source *source,
                                   struct error *error);

/* ceilings.c, which needs no workspace */
bool ceilings_time(struct gpu *gpu, struct device_ceilings *ceilings, struct error *error);

/* projection.c */
/* How a product for the residual ends. */
enum gemm_output projection_joining(const struct gpu *gpu);
/* Readies the workspace and the multiplier for a weight that has just been loaded. */
bool projection_prepare(struct gpu *gpu, const struct weight *weight, enum weight_kind kind,
                        struct error *error);
void projection_launch(struct gpu *gpu, struct projection projection);

/* layers.c */
bool layers_prepare(struct gpu *gpu, struct error *error);
void layers_embed(struct device *device, const struct weight *table);
/* The end of project_qkv: from `projected` to the queries and the cache. */
void layers_rope_store(struct gpu *gpu, uint32_t layer, struct qkv_weights weights);
void layers_project_qkv(struct device *device, uint32_t layer, struct qkv_weights weights);
struct attention layers_attention(const struct gpu *gpu, uint32_t layer, uint32_t window);
void layers_attend(struct device *device, uint32_t layer, uint32_t window);
void layers_project_gated(struct device *device, const struct weight *norm,
                          const struct weight *gate_up);
void layers_project_residual(struct device *device, const struct weight *matrix);
void layers_project_logits(struct device *device, const struct weight *norm,
                           const struct weight *head);

/* flight.c */
/* What the driver will yet take for graphs and code. */
uint64_t step_queue_reserve_bytes(const struct gpu *gpu);
bool step_queue_warm_up(struct gpu *gpu, struct error *error);
void step_queue_launch(struct gpu *gpu, const struct plan *plan, struct plan_result *results);
enum device_poll step_queue_poll(struct gpu *gpu, struct error *error);
/* Waits for the stream, and destroys the graphs. Another warm-up may follow. */
void step_queue_drain(struct gpu *gpu);
