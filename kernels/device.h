/* The table of device operations, which cpu/ and cuda/ each fill.
 *
 * A device owns its weights, activations and KV memory. One thread at a time calls it, though not
 * always the same one, in this order: open, weight_load for each weight, kv_allocate, warm_up, any
 * number of launch and poll, close. In a group, connect comes after open. When the group is lost,
 * and poll has reported every step, come disconnect, connect and warm_up again.
 *
 * Always: the bits of a token's KV and logits depend on the model, the token's position and the
 * tokens before it, and on nothing else: not the batch, the chunk, the block size or any limit. */
#pragma once

#include "kernels/collective.h"
#include "kernels/dtype.h"
#include "kernels/plan.h"
#include "kernels/quantized.h"
#include "kernels/window.h"
#include "runtime/error.h"
#include "runtime/log.h"

enum {
    DEVICE_CPU = -1,            /* an ordinal that is no GPU's */
    DEVICE_STEPS_IN_FLIGHT = 2, /* one running, one waiting behind it */
    WEIGHT_MAX_PARTS = 3,
};

/* Of a whole model, or of one rank's slice. The residual stream and the logits are always whole. */
struct device_shape {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads; /* a multiple of kv_heads */
    uint32_t kv_heads;
    uint32_t head_size; /* even */
    uint32_t mlp;
    uint32_t vocabulary;
    float norm_epsilon;
    /* RoPE turns elements i and i + head_size / 2 by the float32 product position * frequencies[i].
     */
    const float *rope_frequencies;
    float score_gain;     /* on attention's scores, beside 1 / sqrt(head_size) */
    uint32_t first_token; /* that this rank's rows of the embedding and the head stand for */
};

/* Bounds on every plan, from which a device sizes its workspace. */
struct device_limits {
    uint32_t block_size; /* a power of two from 4 to 256 */
    uint32_t max_context;
    uint32_t max_batch;
    uint32_t step_tokens;
    uint32_t max_samples;
    uint32_t max_biases;
    uint32_t mask_words; /* of one mask: enough for the vocabulary */
    struct cache_set caches;
};

/* What it points to outlives the device. */
struct device_config {
    int ordinal;
    struct device_shape shape;
    struct device_limits limits;
    uint32_t drawable_tokens; /* ids from here up are padding that the tokenizer lacks */
    enum dtype dtype;         /* the format asked for, or else the checkpoint's */
    bool dtype_is_auto;       /* the device may pick another */
    bool kv_is_fp8;           /* each token's key, and its value, has a scale for each KV head */
    const char *kernels;      /* as in troupe_options, never NULL */
    uint32_t threads;         /* 0 for the default */
    const troupe_allocator *allocator;
    struct log log;
    /* For a device that can tell when a step ends. Any thread may call it. */
    void (*wake)(void *context);
    void *wake_context;
    struct collective collective; /* zeroed for a rank that is alone */
};

struct device_info {
    char name[128];    /* "GPU 0 (NVIDIA H100 80GB HBM3)", "CPU (2 threads, AVX-512)" */
    char kind[32];     /* equal between devices that give the same bits: "a CPU with AVX2" */
    enum dtype dtype;  /* of its copies of weights; a CPU reads stored ones where they lie */
    bool maps_weights; /* it computes on plain matrices in host memory, in their stored format */
    bool reads_no_weights; /* it only counts them, so their tensors need point at no bytes */
    uint64_t identity;     /* equal between ranks that share a GPU; 0 for a CPU */
    uint64_t kv_token_bytes;
    uint64_t poll_interval_ns; /* how often to poll a running step; 0 if it calls `wake` instead */
    /* Rough rates, for choosing between swap and recompute. */
    double flops_per_s;
    double swap_bytes_per_s;
};

struct device_memory {
    uint64_t total_bytes;
    uint64_t free_bytes; /* less what warm_up and launches will still take */
    uint64_t used_bytes; /* by this device, that reserve included */
};

/* The most that a device can do, as timed just now. */
struct device_ceilings {
    double read_bytes_per_s; /* by a kernel that only reads, far more than any cache holds */
    double flops_per_s;      /* in a large product, in the arithmetic that its own products use */
    double fp8_flops_per_s;  /* the same in FP8; 0 if it has no such arithmetic */
    uint64_t cache_bytes;    /* of the caches before its memory; 0 if it is not known */
};

/* A row-major matrix in host memory, at any alignment. A vector is one row.
 * With no `data`, element i is center + spread * draw_signed(seed, first + i), made on the device,
 * where i counts by the stride.
 * A quantized one has no `data` either. It is a part of `quantized`, which is stride columns wide,
 * and `dtype` is that of the model's other matrices. Only that part's codes may be read.
 * Its bytes last until weight_load returns. Those of a plain matrix that is not to be rounded last
 * until the device closes, if that has `maps_weights`. */
struct tensor {
    const void *data;
    enum dtype dtype;
    uint32_t rows;
    uint32_t columns;
    uint64_t seed;
    float center;
    float spread;
    /* For part of a larger matrix: that one's columns, and the elements before this one's first. */
    uint32_t stride;
    uint64_t first;
    struct quantized quantized; /* zeroed unless it is */
};

static inline uint32_t tensor_stride(const struct tensor *tensor)
{
    return tensor->stride ? tensor->stride : tensor->columns;
}

static inline uint32_t tensor_first_row(const struct tensor *tensor)
{
    return (uint32_t)(tensor->first / tensor_stride(tensor));
}

static inline uint32_t tensor_first_column(const struct tensor *tensor)
{
    return (uint32_t)(tensor->first % tensor_stride(tensor));
}

enum weight_kind {
    WEIGHT_NORM,    /* one vector */
    WEIGHT_MATRIX,  /* outputs by inputs; also the embedding, which may serve as the head */
    WEIGHT_QKV,     /* three matrices */
    WEIGHT_GATE_UP, /* two */
};

/* The parts of one weight, for the device to merge or lay out as it likes. This is all that a
 * device learns of formats. Parts may differ in theirs. A table to embed by is never quantized. */
struct weight_source {
    enum weight_kind kind;
    uint32_t part_count;
    bool has_bias;
    bool rounds_to_fp8; /* no part is quantized, but each is to be, with a scale for each row */
    struct tensor parts[WEIGHT_MAX_PARTS];
    struct tensor biases[WEIGHT_MAX_PARTS];
};

struct weight; /* each back end's own; freed with its device */

/* What comes before attention in a layer. */
struct qkv_weights {
    const struct weight *norm;
    const struct weight *matrix;
    /* Over each head, before it is rotated. Both are NULL in most models. */
    const struct weight *query_norm;
    const struct weight *key_norm;
};

/* The first member of each back end's state. */
struct device {
    const struct device_ops *ops;
    struct device_info info;
};

/* A model's forward pass: calls to the layer operations below, the same ones every time. The device
 * decides when, and on which thread, to run it or to record it for replay. */
struct forward {
    void (*run)(const void *model, struct device *device);
    const void *model;
};

enum device_poll {
    DEVICE_RUNNING,
    DEVICE_DONE,
    DEVICE_FAILED, /* only close may follow */
};

struct device_ops {
    /* Reserves all workspace. NULL on failure. */
    struct device *(*open)(const struct device_config *config, struct error *error);
    /* Takes under a second, on memory and threads of its own, so an open device may be about. */
    bool (*ceilings_measure)(const struct device_config *config, struct device_ceilings *ceilings,
                             struct error *error);
    /* Waits for, or abandons, any step in flight. */
    void (*close)(struct device *device);
    struct device_memory (*memory)(struct device *device);
    const struct weight *(*weight_load)(struct device *device, const struct weight_source *source,
                                        struct error *error);
    bool (*kv_allocate)(struct device *device, uint32_t blocks, uint32_t swap_blocks,
                        struct error *error);
    /* Takes the forward pass for all later steps, and does whatever makes the first one fast. */
    bool (*warm_up)(struct device *device, struct forward forward, struct error *error);

    /* In a group. A fault of the transport goes to the collective, and is no failure here. */
    void (*connect)(struct device *device);
    void (*disconnect)(struct device *device);
    /* Sums values over the ranks as a step would, and waits. At most step_tokens * hidden. */
    bool (*all_reduce)(struct device *device, float *values, size_t count, struct error *error);

    /* Queues a step without waiting or allocating; a failure shows in poll. The plan and the
     * results, one for each sample, are the device's until poll reports that step. */
    void (*launch)(struct device *device, const struct plan *plan, struct plan_result *results);
    /* Reports on the oldest step in flight, without waiting. */
    enum device_poll (*poll)(struct device *device, struct error *error);
    /* Before a close: makes the steps in flight end soon, with any results. NULL if it cannot. */
    void (*abandon)(struct device *device);

    /* Layer operations, for a forward pass alone. They act on the running plan's tokens through
     * two activations: the residual stream, and `inner`, which each projection passes to the next
     * operation. norm(x) is x / sqrt(mean(x * x) + epsilon) * weight. In a group, the embedding,
     * what is added to the residual, and the logits are each a sum over the ranks. */

    /* residual = table[token] */
    void (*embed)(struct device *device, const struct weight *table);
    /* q, k, v = norm(residual) * matrix; q and k are rotated; k and v go to the cache; inner = q */
    void (*project_qkv)(struct device *device, uint32_t layer, struct qkv_weights weights);
    /* inner = attention of inner over the cache. A token sees the last `window` up to itself. */
    void (*attend)(struct device *device, uint32_t layer, uint32_t window);
    /* gate, up = norm(residual) * gate_up; inner = silu(gate) * up */
    void (*project_gated)(struct device *device, const struct weight *norm,
                          const struct weight *gate_up);
    /* residual += inner * matrix */
    void (*project_residual)(struct device *device, const struct weight *matrix);
    /* For the plan's samples: logits = norm(residual) * head, and from them the results */
    void (*sample)(struct device *device, const struct weight *norm, const struct weight *head);
};
