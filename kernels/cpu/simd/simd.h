/* The inner loops of the CPU back end, as one table for each instruction set. They are written
 * once, in this folder's headers, over the few primitives that each simd_*.c supplies.
 *
 * Always: within one table, each output is summed in an order that depends on its own inputs'
 * length alone, whatever else the call computes. */
#pragma once

#include "kernels/device.h"

enum {
    CACHE_LINE_BYTES = 64,
    PAGE_BYTES = 4096, /* the smallest */
    SIMD_MAX_LANES = 16,
    GEMM_MAX_ROWS = 64,
    GEMM_FEW_TOKENS = 12, /* up to here, a matmul is bound by reading its weights */
    SLAB_VECTORS = 4,
    FP8_LOAD_DIVISOR = 256, /* an FP8 code, moved into a float16, is too small by this factor */
    FP8_OVERREAD_BYTES = 2 * SIMD_MAX_LANES,
    PANEL_KEYS = SIMD_MAX_LANES,
    SEGMENT_KEYS = 256,
    SEGMENT_PANELS = SEGMENT_KEYS / PANEL_KEYS,
};

/* Row-major weights in their stored format, at any alignment. */
struct matrix {
    const char *bytes;
    enum dtype dtype;
    uint32_t rows;
    uint32_t columns;
    size_t row_bytes;
    bool in_pairs; /* each "float32" is two bfloat16 neighbours, and so is each input */
};

enum slab_form {
    SLAB_FP8,
    SLAB_4_BIT,
    SLAB_MXFP4,
    SLAB_WIDENED, /* to float32, inside a kernel */
};

/* Quantized weights, in slabs of SLAB_VECTORS vectors' worth of rows. The last is padded with
 * zeros. For each group in turn, a slab holds a scale for each row, then for 4-bit integers a
 * column of zeros, and then the group's columns.
 *
 * An FP8 column is a code for each row, never NaN, and its scales are times FP8_LOAD_DIVISOR.
 * A 4-bit column is a 16-bit word for each lane, with a nibble for each vector. Scales are float32,
 * except in MXFP4, where each lane has a 32-bit word with a stored byte for each vector. */
struct packed {
    const uint8_t *bytes;
    enum slab_form form;
    uint32_t rows;
    size_t slab_bytes;
    uint32_t group_count;
    const uint32_t *group_sizes; /* in columns */
    const uint32_t *order;       /* the input that each column takes */
};

static inline size_t slab_column_bytes(enum slab_form form, size_t slab_rows)
{
    if (form == SLAB_WIDENED)
        return slab_rows * sizeof(float);
    return form == SLAB_FP8 ? slab_rows : slab_rows / 2;
}

/* The size of the scales and zeros that come before each group's columns. */
static inline size_t slab_header_bytes(enum slab_form form, size_t slab_rows)
{
    if (form == SLAB_MXFP4)
        return slab_rows;
    return slab_rows * sizeof(float) + (form == SLAB_FP8 ? 0 : slab_column_bytes(form, slab_rows));
}

/* Float32 rows, one for each token or query. */
struct rows {
    float *values;
    size_t stride;
};

static inline float *rows_at(struct rows rows, size_t index)
{
    return rows.values + index * rows.stride;
}

static inline struct rows rows_from(struct rows rows, size_t index)
{
    return (struct rows){rows_at(rows, index), rows.stride};
}

/* One KV head's keys and values at SEGMENT_KEYS consecutive positions, in panels. A key panel is
 * [head_size][PANEL_KEYS]; a value panel is [PANEL_KEYS][head_size], and a vector may be read past
 * its end. Every pointer is readable, though only those that a query sees need hold numbers. */
struct segment {
    const float *keys[SEGMENT_PANELS];
    const float *values[SEGMENT_PANELS];
    uint32_t head_size;
    float soft_cap; /* on the scores; 0 for none */
    /* The key panels of the segment that will be read next, each followed by its values. */
    const void *upcoming[SEGMENT_PANELS];
    uint32_t upcoming_count; /* 0 if that is not known */
};

/* Some neighbouring keys of a segment, or queries of a tile. */
struct interval {
    uint32_t first;
    uint32_t end;
};

/* Attention of one query over some keys, before the division by `sum`. */
struct partial {
    float maximum;                             /* of the scores */
    float sum;                                 /* of exp(score - maximum) */
    _Alignas(CACHE_LINE_BYTES) float values[]; /* weighted by exp(score - maximum); whole vectors */
};

static inline struct partial *partial_at(struct rows partials, size_t index)
{
    return (struct partial *)rows_at(partials, index);
}

struct simd {
    const char *title; /* for messages */
    uint32_t lanes;

    /* outputs[token][row] = inputs[token] . weights[row], for at most GEMM_MAX_ROWS rows. */
    void (*multiply)(const struct matrix *weights, struct rows inputs, uint32_t tokens,
                     float (*outputs)[GEMM_MAX_ROWS]);
    void (*multiply_packed)(const struct packed *weights, struct rows inputs, uint32_t tokens,
                            float (*outputs)[GEMM_MAX_ROWS]);
    /* Rounds an even count of inputs for a matrix `in_pairs`. NULL in a kernel set without
     * pairs. */
    void (*round_to_pairs)(float *pairs, const float *inputs, uint32_t count);
    /* Query i sees the keys in visible[i], which is not empty, and starts and ends no sooner than
     * visible[i - 1]. */
    void (*attend)(const struct segment *segment, struct rows queries,
                   const struct interval *visible, uint32_t count, struct rows partials);
    /* Merges the partial result `next` into `total`. */
    void (*merge)(struct partial *total, const struct partial *next, uint32_t head_size);

    /* Returns the scale. If the scale is NaN, the codes are arbitrary. No code is ever NaN. */
    float (*encode_fp8)(uint8_t *codes, const float *values, uint32_t count);
    /* The same, with the best of the FP8_FITS scales. */
    float (*encode_fp8_fitted)(uint8_t *codes, const float *values, uint32_t count);
    /* Decodes what those two encode. It may read FP8_OVERREAD_BYTES past the codes. */
    void (*decode_fp8)(float *values, const uint8_t *codes, float scale, uint32_t count);
    /* Decodes a key panel and a value panel. The input is the codes of both, and then the scales of
     * both. Meanwhile it prefetches as many bytes at `next`. */
    void (*decode_fp8_panel)(float *panel, const uint8_t *codes, uint32_t head_size,
                             const uint8_t *next);

    void (*widen)(float *outputs, const struct matrix *weights, uint32_t row);
    /* `weights` may be NULL. */
    void (*normalize)(float *outputs, const float *inputs, const float *weights, uint32_t count,
                      float epsilon);
    /* sums += values * factor, with the product rounded first */
    void (*add)(float *sums, const float *values, float factor, uint32_t count);
    /* outputs = inputs * factor */
    void (*scale)(float *outputs, const float *inputs, float factor, uint32_t count);
    /* RoPE of one head, by `half` cosines and then as many sines. */
    void (*rotate)(float *head, const float *rope_table, uint32_t half);
    /* outputs = activation(gates, ups) */
    void (*gate)(float *outputs, const float *gates, const float *ups, enum activation activation,
                 uint32_t count);
    /* value = cap * tanh(value / cap) */
    void (*soft_cap)(float *values, float cap, uint32_t count);

    /* The values must hold no NaN. */
    float (*maximum)(const float *values, uint32_t count);
    /* The sum of exp(value - maximum). */
    double (*exp_sum)(const float *values, uint32_t count, float maximum);
    bool (*all_finite)(const float *values, uint32_t count);
    /* The first index from `start` whose value is at least `threshold`, or else `count`. */
    uint32_t (*find)(const float *values, uint32_t start, uint32_t count, float threshold);
    /* value = (value - maximum) / temperature */
    void (*apply_temperature)(float *values, uint32_t count, float maximum, float temperature);

    /* For timing. What they return means nothing, but keeps the work from being optimized away. */
    float (*probe_read)(const char *bytes, size_t size); /* whole pages */
    float (*probe_multiply)(uint64_t flops);
};

static inline uint32_t simd_slab_rows(const struct simd *simd)
{
    return SLAB_VECTORS * simd->lanes;
}

extern const struct simd simd_portable;
#ifdef __x86_64__
extern const struct simd simd_avx2;
extern const struct simd simd_avx512;
extern const struct simd simd_avx512_bf16;
#endif

/* NULL if the "kernels" option is unknown, or this processor cannot run it. */
const struct simd *simd_find(const struct device_config *config, struct error *error);
