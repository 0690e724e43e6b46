/* The size of everything that this back end allocates for a program. This needs no CUDA, so the
 * same code can plan for a GPU that the machine does not have. */
#pragma once

#include "kernels/cuda/host/attention_sizes.h"
#include "kernels/program/compiler.h"

enum {
    ONE_SHOT_MAX_VALUES = 1 << 19, /* over all ranks; a larger all-reduce is two-shot */
};

/* The workspace, beside the buffers of the compiled program and the ranks' parts. */
enum region {
    REGION_FREQUENCIES,
    REGION_PARTIALS,  /* attention's result for each segment that is computed separately */
    REGION_NEXT_TILE, /* a counter, by which thread blocks share out wide tiles */
    REGION_ROUTES,
    REGION_REORDERED, /* the first size of that scratch: the inputs of experts, in grouped rows */
    REGION_COUNTS,    /* this and the next four are the sampler's */
    REGION_LAST_TOKENS,
    REGION_SPLITS,
    REGION_SEARCHES,
    REGION_RESULTS,
    REGION_STEP, /* the running step's plan */
    REGION_UPLOAD,
    REGION_COUNT,
};

struct region_sizes {
    uint64_t bytes[REGION_COUNT];
};

/* Whether the matmul kernel itself does the instruction's OP_ADD. */
bool gemm_adds(const struct instruction *instruction);
/* The padded width of the result of the instruction's OP_LINEAR. */
uint32_t gemm_outputs(const struct program *program, const struct instruction *instruction);
/* Sizes each value as the kernels store it, in rows that are padded to WIDTH_MULTIPLE. */
bool gpu_compile(struct compiled *compiled, const struct device_config *config, enum dtype dtype,
                 struct arena *arena, struct error *error);
struct region_sizes region_sizes(const struct program *program, const struct step_builder *builder,
                                 enum dtype dtype);

/* The widest rank's share of a row of logits. */
uint64_t logit_part_width(uint32_t vocabulary, uint32_t ranks);
/* Room for the ranks' parts of any all-reduce, or of the logits. 0 for a lone rank. */
uint64_t parts_bytes(const struct device_config *config);

/* Any plan of up to this many tokens replays a graph, whether it decodes or not. */
uint32_t graph_max_rows(const struct device_limits *limits);
uint32_t graphs_needed(const struct device_limits *limits);
/* The memory that the driver will still take, when `graphs` are yet to be recorded. */
uint64_t driver_reserve_bytes(const struct program *program, uint64_t graphs);

/* What a GPU that had just opened would report as used, if attention ran on its tensor cores. */
bool gpu_estimate_used_bytes(const struct device_config *config, uint64_t *bytes,
                             struct error *error);
