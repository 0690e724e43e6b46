/* The kernels' launchers: all that the C half of this back end knows of the CUDA C++ half.
 * A launcher never allocates or waits, and its failure shows in cudaGetLastError.
 * A `void *` holds numbers in the stream's dtype. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/sample/scratch.h"
#include "kernels/cuda/step.h"
#include "kernels/dtype.h"
#include "kernels/range.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where kernels run, and which of their forms. */
struct stream {
    cudaStream_t handle;
    enum dtype dtype;
    uint32_t multiprocessors;
    uint32_t shared_bytes; /* the most that a block may have */
    bool uses_tensor_cores;
    bool is_hopper; /* the code for this GPU has wgmma, which is sm_90a's alone */
    bool uses_pdl;  /* a kernel may start, and fetch weights, while the one before it ends */
};

/* The architecture that the code for the current GPU was compiled for: 90 for sm_90. */
cudaError_t kernels_architecture(int *architecture);

/* ---- rows.cu -------------------------------------------------------------------------------- */

struct embedding {
    const struct step_row *rows;
    const int32_t *last_tokens;
    const void *table;
    float *output;
    uint32_t width;
    struct range tokens; /* those in the table; any other gives zeros */
    float scale;
};

struct rms_norm {
    const float *input;
    const float *weight;
    const struct plan_sample *samples; /* the rows to take; NULL for all */
    void *output;
    uint32_t size;
    uint32_t width;
    float epsilon;
    float scale;
};

/* target[i] = source[samples[i].row] */
struct gather {
    const struct plan_sample *samples;
    const void *source;
    void *target;
    uint32_t row_bytes;
};

struct activation {
    const void *gate_up; /* two widths a row */
    const float *bias;   /* may be NULL */
    void *output;
    uint32_t width;
};

void embedding_launch(const struct stream *stream, struct embedding embedding, uint32_t rows);
void norm_launch(const struct stream *stream, struct rms_norm norm, uint32_t rows);
void gather_launch(const struct stream *stream, struct gather gather, uint32_t count);
void activation_launch(const struct stream *stream, struct activation activation, uint32_t rows);
void bias_launch(const struct stream *stream, float *output, const float *bias, uint32_t width,
                 uint32_t rows);

/* ---- product.cu, product_narrow.cu, probe.cu ------------------------------------------------ */

enum gemm_output {
    GEMM_STORE_DTYPE,
    GEMM_STORE_FLOAT,
    GEMM_ADD_TO_FLOAT,
};

struct gemm_shape {
    uint32_t outputs;
    uint32_t inputs;
    enum gemm_output output;
};

/* output[row] = matrix * input[row], each sum taken in the order of the inputs. */
struct gemm {
    struct gemm_shape shape;
    const void *matrix;
    const void *input;
    void *output;
    uint32_t rows;
};

enum {
    GEMM_NARROW_ROWS = 8,
    PROBE_ROWS = 16, /* a probe's inputs and outputs repeat after this many rows */
};

void gemm_launch(const struct stream *stream, struct gemm gemm);
/* These two take up to PRODUCT_NARROW_ROWS. The second's matrix is gates and then ups, and it
 * stores their activation, which is half as wide. Its bias may be NULL. */
void gemm_narrow_launch(const struct stream *stream, struct gemm gemm);
void gemm_gated_launch(const struct stream *stream, struct gemm gemm, const float *bias);

/* Operands whose products cancel, so that a result is nothing but the rounding of its sum. */
void probe_fill_operands(const struct stream *stream, struct gemm_shape shape, void *matrix,
                         void *input, uint32_t rows);
void probe_fill_output(const struct stream *stream, struct gemm gemm);
/* Sets *differs unless every row of the output has the bits of its row of `expected`. */
void probe_compare(const struct stream *stream, struct gemm gemm, const void *expected,
                   uint32_t *differs);

/* ---- rope.cu, attention.cu, attention_wide.cu, attention_portable.cu ------------------------ */

/* One layer's cache: [block][KV head][keys, values][token][head_size]. In FP8, each KV head's
 * part of a block ends with its scales: [keys, values][token]. */
struct cache {
    void *base;
    const uint32_t *tables; /* the step's block tables for this cache */
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t block_shift; /* log2 of the tokens in a block */
    bool is_fp8;
};

struct rope {
    struct step step;
    struct cache cache;
    const void *qkv;
    const float *bias; /* may be NULL, and so may both norms */
    const float *query_norm;
    const float *key_norm;
    float epsilon;
    const float2 *rope_table;
    void *queries;
    uint32_t heads;
    uint32_t qkv_width;
    uint32_t query_width;
};

struct attention {
    struct step step;
    struct cache cache;
    const void *queries;
    void *output;
    float *partials;     /* [partial][head][head_size + PARTIAL_EXTRAS] */
    uint32_t *next_tile; /* of wide tiles; 0 between kernels */
    uint32_t heads;
    uint32_t width;
    float scale; /* of scores, with log2(e) */
    uint32_t window;
};

enum {
    ATTENTION_BLOCKS_PER_SM = 2,
};

/* The cosine and sine of each row's angles, which every layer then shares. */
void rope_table_launch(const struct stream *stream, const struct step *step,
                       const float *frequencies, uint32_t frequency_count, float2 *rope_table);
void rope_launch(const struct stream *stream, struct rope rope);
/* For head sizes 64 and 128, on tensor cores. */
void attention_launch(const struct stream *stream, struct attention attention);
/* Ends the rows whose segments that one computed apart. */
void attention_merge_launch(const struct stream *stream, struct attention attention);
/* Whether the code for the current GPU has the kernel for wide tiles, which is Hopper's alone. */
bool attention_wide_exists(void);
void attention_wide_launch(const struct stream *stream, struct attention attention);
void attention_portable_launch(const struct stream *stream, struct attention attention);

/* ---- sample.cu, guess.cu, filter.cu --------------------------------------------------------- */

struct sampler {
    const struct plan_sample *samples;
    const struct step_row *rows;
    const troupe_logit_bias *biases;
    const uint32_t *masks;
    const float *logits;
    uint32_t *counts; /* [slot][vocabulary]: times in the output, and a top bit for the prompt */
    int32_t *last_tokens;
    struct split_summary *splits;
    struct filter_search *searches;
    struct plan_result *results;
    uint32_t vocabulary;
    uint32_t drawable_tokens;
    uint32_t width;
    uint32_t split_count;
};

enum filter {
    FILTER_TOP_K,
    FILTER_TOP_P,
};

/* Rebuilds one slot's counts. */
void history_launch(const struct stream *stream, struct sampler sampler, const int32_t *history,
                    const struct plan_sample *sample);
/* `samples` is the host's copy, from which it sees which kernels no row needs. */
void sampler_launch(const struct stream *stream, struct sampler sampler,
                    const struct plan_sample *samples, uint32_t count);
void top_p_shortcut_launch(const struct stream *stream, struct sampler sampler, uint32_t count);
void filter_launch(const struct stream *stream, struct sampler sampler, enum filter filter,
                   uint32_t count);

/* ---- parts.cu ------------------------------------------------------------------------------- */

/* target = (parts[0] + parts[1] + ...) * scale, added from the left, where each part is `count`
 * values. */
struct reduction {
    const float *parts;
    float *target;
    size_t count;
    uint32_t part_count;
    float scale;
};

/* Each rank's part is `count` values long, and starts with its padded rows of its own tokens. */
struct logit_concat {
    const float *parts;
    float *logits;
    size_t count;
    uint32_t ranks;
    uint32_t vocabulary;
};

/* If it `adds`, the sum is added to what the target holds. */
void reduce_launch(const struct stream *stream, struct reduction sum, bool adds);
/* target += addends * scale, where this stream's last kernel wrote the addends. */
void add_launch(const struct stream *stream, float *target, const float *addends, size_t count,
                float scale);
void logit_concat_launch(const struct stream *stream, struct logit_concat concat, uint32_t rows);

/* ---- transfer.cu ---------------------------------------------------------------------------- */

/* Elements `first` to `first + count` of a tensor, on their way into a padded matrix. */
struct conversion {
    const void *source; /* starts at element `first`; NULL to make random ones */
    void *target;
    enum dtype source_dtype;
    enum dtype target_dtype;
    uint64_t first;
    uint32_t count;
    uint32_t columns;
    uint32_t width;
    uint64_t seed;
    float center;
    float spread;
    uint32_t stride; /* these two place random ones in a larger matrix, as in struct tensor */
    uint64_t origin;
};

struct kv_pool {
    char *blocks; /* [layer of a block][block] */
    char *swap;   /* [swap block][layer], in pinned host memory */
    uint64_t layer_bytes;
    uint64_t block_bytes; /* of one layer */
    uint32_t layers;
};

/* Reads `bytes`, a multiple of 16, and does as little else as it can. */
void read_launch(const struct stream *stream, void *memory, uint64_t bytes);
void conversion_launch(const struct stream *stream, struct conversion conversion);
/* Fills `count` numbers, evenly between -spread and spread. */
void random_launch(const struct stream *stream, void *target, uint32_t count, float spread);
void swap_launch(const struct stream *stream, struct kv_pool pool, const struct plan_copy *copies,
                 uint32_t count);

#ifdef __cplusplus
}
#endif
