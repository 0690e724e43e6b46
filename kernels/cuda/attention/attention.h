/* Launchers of RoPE, the write to the KV cache, and attention. */
#pragma once

#include "kernels/cuda/stream.h"
#include "kernels/rope.h"

EXTERN_C_BEGIN

/* One layer's cache: [block][KV head][keys, values][token][head_size]. In FP8, each KV head's
 * part of a block ends with its scales: [keys, values][token]. */
struct cache {
    void *base;
    const uint32_t *tables; /* the step's block tables for this cache */
    uint32_t block_stride;  /* in bytes; other layers may lie between its blocks */
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t block_shift; /* log2 of the tokens in a block */
    bool is_fp8;
};

struct rope_table {
    const struct step_row *rows;
    const float *frequencies;
    float2 *output; /* [row][frequency]: the cosine and the sine */
    uint32_t frequency_count;
    float scale;
};

struct rope {
    const struct step_row *rows;
    uint32_t row_count;
    struct cache cache;
    const void *qkv;
    const float *bias; /* may be NULL, and so may both norms */
    const float *query_norm;
    const float *key_norm;
    float epsilon;
    struct rope_variant variant;
    const float2 *rope_table;
    uint32_t frequency_count;
    void *queries;
    uint32_t heads;
    uint32_t qkv_width;
    uint32_t query_width;
};

struct attention {
    const struct step_row *rows;
    uint32_t row_count;
    struct step_attention work;
    struct cache cache;
    const void *queries;
    void *output;
    float *partials;     /* [partial][head][head_size + PARTIAL_EXTRAS] */
    uint32_t *next_tile; /* the counter of wide tiles; 0 between kernels */
    uint32_t heads;
    uint32_t width;
    const float *sinks; /* may be NULL */
    float cap_scale;    /* if it is not 0, each score first becomes tanh(score * cap_scale) */
    float scale;        /* on the scores, times log2(e) */
    uint32_t window;
};

/* The cosine and sine of each row's angles, which the layers then share. */
void rope_table_launch(const struct stream *stream, struct rope_table table, uint32_t rows);
void rope_launch(const struct stream *stream, struct rope rope);
/* Narrow tiles of small heads, on tensor cores. */
void attention_launch(const struct stream *stream, struct attention attention);
/* Narrow and wide tiles of large heads, on tensor cores. */
void attention_large_launch(const struct stream *stream, struct attention attention);
/* Merges the partial results of the rows that were split into segments. */
void attention_merge_launch(const struct stream *stream, struct attention attention);
/* Whether the code for the current GPU has the kernel for small heads' wide tiles, which only
 * Hopper has. */
bool attention_wide_exists(void);
void attention_wide_launch(const struct stream *stream, struct attention attention);
void attention_portable_launch(const struct stream *stream, struct attention attention);

EXTERN_C_END
