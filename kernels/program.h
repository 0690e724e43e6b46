/* A program: a model's forward pass, as a straight list of coarse operations.
 *
 * A family builds the program once, and a device compiles it when it opens. Shards, workspace,
 * caches, flops and the fingerprint are all derived from it. */
#pragma once

#include "kernels/tensor.h"
#include "kernels/window.h"
#include "runtime/arena.h"
#include "runtime/error.h"

typedef uint32_t value_id;
typedef uint32_t weight_id;

#define NO_VALUE UINT32_MAX
#define NO_WEIGHT UINT32_MAX
#define NO_LAYER UINT32_MAX

enum value_type {
    VALUE_FLOAT32,
    VALUE_ACTIVATION, /* a GPU's dtype; float32 on a CPU */
};

enum value_rows {
    ROWS_TOKENS,  /* a row for each token of a step */
    ROWS_SAMPLES, /* a row for each of its samples */
};

/* A matrix of activations. */
struct value {
    uint32_t width;
    enum value_type type;
    enum value_rows rows;
};

/* Below, rms(x) is x / sqrt(mean(x * x) + epsilon). Each operation makes a new value, except the
 * two that update `out` in place. */
enum op_kind {
    /* out = weights[0][token] * scale. A token that a shard of the table lacks gives zeros. */
    OP_EMBED,
    /* out = the cosine and sine of position * frequency, for width / 2 frequencies. */
    OP_ROPE_TABLE,
    /* out = rms(in[0]) * weights[0] * scale */
    OP_NORM,
    /* out = in[0] * weights[0] + its bias */
    OP_LINEAR,
    /* gate, up = in[0]; out = silu(gate) * up */
    OP_GATE,
    /* In place: out += in[0] * scale */
    OP_ADD,
    /* q, k, v = in[0]. If there are weights, each head of q becomes rms(q) * weights[0], and each
     * of k rms(k) * weights[1]. The table in[1] then rotates elements i and i + head size / 2 of
     * each head of q and k. k and v go to the cache, and out = q. */
    OP_ROPE_STORE,
    /* out = causal attention of the queries in[0], with scores times scale / sqrt(head size) */
    OP_ATTEND,
    /* The results of the plan's samples, from the logits in[0]. It has no `out`. */
    OP_SAMPLE,

    /* Sharding adds these two. */
    /* In place: out = the sum of every rank's `out`, in rank order */
    OP_ALL_REDUCE,
    /* out = every rank's in[0], side by side, which makes `width` columns */
    OP_ALL_GATHER,

    /* The compiler adds this. out = the rows of in[0] that the plan samples */
    OP_SELECT,
};

/* It has no padding, so its bytes can be hashed. Fields that its kind does not use are unset. */
struct op {
    enum op_kind kind;
    value_id in[2];
    value_id out;
    weight_id weights[2];
    float scale;
    float epsilon;
    uint32_t width;           /* of OP_ROPE_TABLE and OP_ALL_GATHER */
    uint32_t first_frequency; /* of OP_ROPE_TABLE: an index into the program's `frequencies` */
    uint32_t kv_layer;        /* of OP_ROPE_STORE and OP_ATTEND: an index into `kv_layers` */
};

struct heads {
    uint32_t query; /* a multiple of `kv` */
    uint32_t kv;
    uint32_t size; /* even */
};

/* The keys and values of one attention layer. */
struct kv_layer {
    struct heads heads;
    uint32_t window;
    /* program_assign_caches sets these two. */
    uint32_t cache;
    uint32_t block_layer; /* which of a block's layers holds them */
};

struct program_weight {
    struct weight_source source;
    const char *modules[WEIGHT_MAX_PARTS]; /* of each part, as in "model.layers.0.mlp.up_proj" */
    uint32_t layer;                        /* or NO_LAYER */
};

/* Start with every field zeroed except the arena. If memory runs out, the arena records the
 * failure, and later calls do nothing. */
struct program {
    struct arena *arena;
    struct op *ops; /* the last is the only OP_SAMPLE */
    struct value *values;
    struct program_weight *weights;
    struct kv_layer *kv_layers;
    float *frequencies;
    uint32_t op_count;
    uint32_t value_count;
    uint32_t weight_count;
    uint32_t kv_layer_count;
    uint32_t frequency_count;

    /* program_assign_caches sets these two. */
    struct cache_set caches;
    uint32_t block_layers; /* how many layers one block has room for */
};

/* ---- Building ---- */

weight_id program_add_weight(struct program *program, const struct program_weight *weight);
/* Returns the layer's index in `kv_layers`. */
uint32_t program_add_kv_layer(struct program *program, struct heads heads, uint32_t window);

struct head_norms {
    weight_id query; /* both are NO_WEIGHT in most models */
    weight_id key;
    float epsilon;
};

/* Each of these appends one operation, and returns its `out`. */
value_id program_embed(struct program *program, weight_id table, float scale);
/* With NULL for frequencies, they are all 0, and the table rotates nothing. */
value_id program_rope_table(struct program *program, const float *frequencies, uint32_t head_size);
value_id program_norm(struct program *program, value_id in, weight_id weight, float epsilon,
                      float scale);
value_id program_linear(struct program *program, value_id in, weight_id weight,
                        enum value_type type);
value_id program_gate(struct program *program, value_id gate_up);
void program_add(struct program *program, value_id sum, value_id addend, float scale);
value_id program_rope_store(struct program *program, value_id qkv, value_id table,
                            uint32_t kv_layer, struct head_norms norms);
value_id program_attend(struct program *program, value_id queries, uint32_t kv_layer, float scale);
void program_sample(struct program *program, value_id logits);
void program_all_reduce(struct program *program, value_id value);
value_id program_all_gather(struct program *program, value_id in, uint32_t width);
value_id program_select(struct program *program, value_id in);

/* Ends the building: divides the KV layers among caches whose blocks are all of one size. */
bool program_assign_caches(struct program *program, struct error *error);

/* ---- Rewriting ---- */

/* Copies a program an operation at a time, so that a pass can change it on the way. */
struct rewrite {
    const struct program *from;
    struct program *to; /* starts with no operations, and shares the other arrays of `from` */
    value_id *values;   /* for each value of `from`, the one that stands for it in `to` */
};

/* False if memory ran out. */
bool rewrite_begin(struct rewrite *rewrite, struct program *to, const struct program *from,
                   struct arena *arena);
/* Appends one of the operations of `from`. The width of its result follows from those of `to`. */
void rewrite_op(struct rewrite *rewrite, const struct op *op);

/* ---- Reading ---- */

static inline const struct weight_source *program_source(const struct program *program,
                                                         weight_id weight)
{
    return &program->weights[weight].source;
}

static inline bool op_is_in_place(const struct op *op)
{
    return op->kind == OP_ADD || op->kind == OP_ALL_REDUCE;
}

/* The first operation after `op` that reads its result, or NULL. */
const struct op *program_reader(const struct program *program, const struct op *op);
/* Every KV layer has the same heads. */
struct heads program_heads(const struct program *program);
value_id program_logits(const struct program *program);
/* The width of the logits. */
uint32_t program_vocabulary(const struct program *program);
/* The width of the widest value that is all-reduced, or 0 if none is. */
uint32_t program_all_reduce_width(const struct program *program);
