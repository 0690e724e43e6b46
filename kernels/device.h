/* The interface of a back end, which cpu/ and cuda/ each implement.
 *
 * A device compiles a program, and owns its weights, activations and KV memory. One thread at a
 * time calls it, though not always the same thread, in this order: open, weight_load for each
 * weight, kv_allocate, warm_up, any number of launch and poll, close. In a group, connect follows
 * open. When the group is lost and poll has reported every step, the calls are disconnect, connect
 * and warm_up again.
 *
 * Always: the bits of a token's KV and logits depend on the model, the token's position and the
 * tokens before it, and on nothing else: not the batch, the chunk, the block size or any limit. */
#pragma once

#include "kernels/collective.h"
#include "kernels/plan.h"
#include "kernels/program.h"
#include "runtime/error.h"
#include "runtime/log.h"

enum {
    DEVICE_CPU = -1,            /* in place of a GPU's ordinal */
    DEVICE_STEPS_IN_FLIGHT = 2, /* one running, and one queued behind it */
};

/* Everything that this points to must outlive the device. */
struct device_config {
    int ordinal;
    const struct program *program; /* this rank's shard; ceilings_measure does not read it */
    struct device_limits limits;
    uint32_t drawable_tokens; /* ids from here up are padding that the tokenizer lacks */
    enum dtype dtype;         /* the format asked for, or else the checkpoint's */
    bool dtype_is_auto;       /* the device may pick another */
    bool kv_is_fp8;           /* each token's key, and its value, has a scale for each KV head */
    const char *kernels;      /* as in troupe_options, never NULL */
    uint32_t threads;         /* 0 for the default */
    const troupe_allocator *allocator;
    struct log log;
    /* A device that can tell when a step ends calls this, from any thread. */
    void (*wake)(void *context);
    void *wake_context;
    struct collective collective; /* zeroed for a rank that is alone */
};

struct device_info {
    char name[128];    /* "GPU 0 (NVIDIA H100 80GB HBM3)", "CPU (2 threads, AVX-512)" */
    char kind[32];     /* equal between devices that give the same bits: "a CPU with AVX2" */
    enum dtype dtype;  /* of the weights that it copies; a CPU reads stored ones in place */
    bool maps_weights; /* it computes on plain matrices in host memory, in their stored format */
    bool reads_no_weights;     /* it only counts weights, so tensors may have no data */
    uint64_t identity;         /* equal between ranks that share a GPU; 0 for a CPU */
    uint64_t kv_token_bytes;   /* in all caches together */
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

/* A device's peak rates, as just measured. */
struct device_ceilings {
    double read_bytes_per_s; /* of a kernel that only reads, far more than any cache holds */
    double flops_per_s;     /* of a large matmul, in the arithmetic that the device's matmuls use */
    double fp8_flops_per_s; /* the same in FP8; 0 if it has no such arithmetic */
    uint64_t cache_bytes;   /* of the hardware caches in front of its memory; 0 if unknown */
};

/* The first member of each back end's state. */
struct device {
    const struct device_ops *ops;
    struct device_info info;
    /* For the step that poll last reported as done: the experts that at least one row picked,
     * summed over the layers. */
    uint32_t experts_read;
};

enum device_poll {
    DEVICE_RUNNING,
    DEVICE_DONE,
    DEVICE_FAILED, /* only close may follow */
};

struct device_ops {
    /* Compiles the program, and allocates all workspace. NULL on failure. */
    struct device *(*open)(const struct device_config *config, struct error *error);
    /* Takes under a second. It has its own memory and threads, so a device may be open
     * meanwhile. */
    bool (*ceilings_measure)(const struct device_config *config, struct device_ceilings *ceilings,
                             struct error *error);
    /* Waits for, or abandons, any step in flight. */
    void (*close)(struct device *device);
    struct device_memory (*memory)(struct device *device);
    /* `source` has the shape that the program declares for this weight, and points at its bytes. */
    bool (*weight_load)(struct device *device, weight_id id, const struct weight_source *source,
                        struct error *error);
    /* The counts are in the blocks that plans name. Each such block belongs to one cache. */
    bool (*kv_allocate)(struct device *device, uint32_t blocks, uint32_t swap_blocks,
                        struct error *error);
    /* Does whatever makes the first step as fast as later ones. */
    bool (*warm_up)(struct device *device, struct error *error);

    /* Only for a rank in a group. These two never fail: they report a fault of the transport to the
     * collective. */
    void (*connect)(struct device *device);
    void (*disconnect)(struct device *device);
    /* All-reduces the values as a step would, and waits. `count` is at most step_tokens times
     * program_all_reduce_width. */
    bool (*all_reduce)(struct device *device, float *values, size_t count, struct error *error);

    /* Queues a step without waiting or allocating; a failure shows in poll. The plan and the
     * results, one for each sample, belong to the device until poll reports that step. */
    void (*launch)(struct device *device, const struct plan *plan, struct plan_result *results);
    /* Reports on the oldest step in flight, without waiting. */
    enum device_poll (*poll)(struct device *device, struct error *error);
    /* Makes the steps in flight end soon, with arbitrary results. Only close may follow. A back end
     * may leave this NULL. */
    void (*abandon)(struct device *device);
};
