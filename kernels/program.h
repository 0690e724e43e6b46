/* A program: a model's forward pass, as a straight list of coarse operations.
 *
 * A family builds the program once, and a device compiles it when it opens. Shards, workspace,
 * caches, flops and the fingerprint are all derived from it. */
#pragma once

#include "kernels/activation.h"
#include "kernels/rope.h"
#include "kernels/routing.h"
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
    VALUE_ROUTES,     /* an expert and its weight for each column, laid out as a back end likes */
};

enum value_rows {
    ROWS_TOKENS,  /* a row for each token of a step */
    ROWS_SAMPLES, /* a row for each of its samples */
};

enum value_order {
    ORDER_PLAIN,
    /* The result of experts. Each token or sample has a row for every expert that it picked, and
     * the back end chooses the order of all those rows. */
    ORDER_GROUPED,
};

/* A matrix of activations. */
struct value {
    uint32_t width;
    enum value_type type;
    enum value_rows rows;
    enum value_order order;
    uint32_t picks; /* the rows of one token or sample: 1 unless they are grouped */
};

/* Below, rms(x) is x / sqrt(mean(x * x) + epsilon). Each operation makes a new value, except those
 * that update `out` in place. */
enum op_kind {
    /* out = weights[0][token] * scale. A token that a shard of the table lacks gives zeros. */
    OP_EMBED,
    /* out = the cosine and sine of position * frequency, times scale, for width / 2 frequencies. */
    OP_ROPE_TABLE,
    /* out = rms(in[0]) * weights[0] * scale, from float32 */
    OP_NORM,
    /* out = in[0] * weights[0] + its bias. If there are routes, in[1], each row of `out` belongs to
     * one pick, and a pick of expert e uses the weight whose id is weights[0] + e. */
    OP_LINEAR,
    /* gate, up = in[0]; out = activation(gate, up) */
    OP_GATE,
    /* In place: out += in[0] * scale, in float32 */
    OP_ADD,
    /* In place: out *= the one number in weights[0], in float32 */
    OP_SCALE,
    /* out = the routes that `routing` picks from the logits in[0] * weights[0] + its bias.
     * weights[1] has the choice bias and weights[2] the experts' own scales. Both are optional. */
    OP_ROUTE,
    /* out = the sum of a row's results in[0], each times its weight in the routes in[1], from the
     * first pick to the last. in[2] is then added, if there is one. All are float32. */
    OP_COMBINE,
    /* q, k, v = in[0]. If there are weights, each head of q becomes rms(q) * weights[0], and each
     * of k rms(k) * weights[1]. The table in[1], which is w wide, then rotates elements i and
     * i + w / 2 of each head of q and k, and leaves any elements from w on alone. `rope` has the
     * variants. k and v go to the cache, and out = q. */
    OP_ROPE_STORE,
    /* out = causal attention of the queries in[0], with scores times scale / sqrt(head size), and
     * then capped. If there is a weights[0], it has a sink for each head: one more score in the
     * softmax, which is neither scaled nor capped, and whose value is zero. */
    OP_ATTEND,
    /* The results of the plan's samples, from the logits in[0] once they are capped. It has no
     * `out`. */
    OP_SAMPLE,

    /* Sharding adds these two. */
    /* In place: out = the sum of every rank's `out`, in rank order */
    OP_ALL_REDUCE,
    /* out = every rank's in[0], side by side, which makes `width` columns */
    OP_ALL_GATHER,

    /* The compiler adds this. out = the rows of in[0] that the plan samples */
    OP_SELECT,
};

enum {
    OP_INPUTS = 3,
    OP_WEIGHTS = 3,
};

/* It has no padding, so its bytes can be hashed. Fields that its kind does not use are unset. */
struct op {
    enum op_kind kind;
    value_id in[OP_INPUTS];
    value_id out;
    weight_id weights[OP_WEIGHTS];
    float scale;
    float epsilon;
    float soft_cap;             /* x is capped as soft_cap * tanh(x / soft_cap); 0 for no cap */
    uint32_t width;             /* of OP_ROPE_TABLE and OP_ALL_GATHER */
    uint32_t first_frequency;   /* of OP_ROPE_TABLE: an index into the program's `frequencies` */
    uint32_t kv_layer;          /* of OP_ROPE_STORE and OP_ATTEND: an index into `kv_layers` */
    enum activation activation; /* of OP_GATE */
    struct routing routing;     /* of OP_ROUTE, and of every operation that reads its routes */
    struct rope_variant rope;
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
    uint32_t block_layer; /* its index among the layers of its cache */
};

/* A tensor that holds all the parts of a matrix, and perhaps those of every expert. */
struct fused_tensor {
    /* NULL if the parts are always stored apart. As in "model.layers.0.self_attn.qkv_proj", or
     * "model.layers.0.mlp.experts.gate_up_proj". */
    const char *module;
    uint32_t experts; /* its first dimension; 0 if it is not a stack of experts */
    uint32_t expert;
    /* As in gpt-oss: the outputs of the parts alternate, and unless it is quantized an expert is
     * stored as [inputs][outputs]. */
    bool is_interleaved;
};

struct program_weight {
    struct weight_source source;
    const char *modules[WEIGHT_MAX_PARTS]; /* of each part, as in "model.layers.0.mlp.up_proj" */
    uint32_t layer;                        /* or NO_LAYER */
    struct fused_tensor fused;             /* is read instead, if the checkpoint has it */
    bool is_parameter;       /* a vector whose tensor is named modules[0], with no ".weight" */
    bool is_stored_less_one; /* a vector that reaches the device with 1 added, in float32 */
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

    struct cache_set caches; /* program_assign_caches sets them */
};

/* ---- Building ---- */

weight_id program_add_weight(struct program *program, const struct program_weight *weight);
/* Returns the layer's index in `kv_layers`. */
uint32_t program_add_kv_layer(struct program *program, struct heads heads, uint32_t window);

struct rope_store_options {
    weight_id query_norm; /* both are NO_WEIGHT in most models */
    weight_id key_norm;
    float epsilon;
    struct rope_variant variant;
};

struct attend_options {
    float scale;
    float soft_cap;
    weight_id sinks; /* or NO_WEIGHT */
};

struct route_options {
    struct routing routing;
    weight_id router;
    weight_id choice_bias; /* each of these two may be NO_WEIGHT */
    weight_id expert_scales;
    float scale;
};

/* Each of these appends one operation, and returns its `out`. */
value_id program_embed(struct program *program, weight_id table, float scale);
/* With NULL for frequencies, they are all 0, and the table rotates nothing. */
value_id program_rope_table(struct program *program, const float *frequencies, uint32_t width,
                            float scale);
/* A matmul reads a VALUE_ACTIVATION, and anything else reads a VALUE_FLOAT32. */
value_id program_norm(struct program *program, value_id in, weight_id weight, float epsilon,
                      float scale, enum value_type type);
value_id program_linear(struct program *program, value_id in, weight_id weight,
                        enum value_type type);
/* The experts' weights have consecutive ids, and the same shape. */
value_id program_experts(struct program *program, value_id in, value_id routes,
                         weight_id first_expert, enum value_type type);
value_id program_gate(struct program *program, value_id gate_up, enum activation activation);
void program_add(struct program *program, value_id sum, value_id addend, float scale);
void program_scale(struct program *program, value_id value, weight_id factor);
value_id program_route(struct program *program, value_id in, struct route_options options);
/* `addend` may be NO_VALUE. */
value_id program_combine(struct program *program, value_id results, value_id routes,
                         value_id addend);
value_id program_rope_store(struct program *program, value_id qkv, value_id table,
                            uint32_t kv_layer, struct rope_store_options options);
value_id program_attend(struct program *program, value_id queries, uint32_t kv_layer,
                        struct attend_options options);
void program_sample(struct program *program, value_id logits, float soft_cap);
void program_all_reduce(struct program *program, value_id value);
value_id program_all_gather(struct program *program, value_id in, uint32_t width);
value_id program_select(struct program *program, value_id in);

/* Ends the building: divides the KV layers among caches whose blocks are all of one size.
 * kernels/program/block_layout.h then says where a layer lies in a block. */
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
    return op->kind == OP_ADD || op->kind == OP_SCALE || op->kind == OP_ALL_REDUCE;
}

/* Whether it multiplies by experts. */
static inline bool op_is_routed(const struct op *op)
{
    return op->kind == OP_LINEAR && op->in[1] != NO_VALUE;
}

static inline bool op_reads(const struct op *op, value_id value)
{
    return op->in[0] == value || op->in[1] == value || op->in[2] == value;
}

/* The first operation after `op` that reads its result, or NULL. */
const struct op *program_reader(const struct program *program, const struct op *op);
value_id program_logits(const struct program *program);
/* The width of the logits. */
uint32_t program_vocabulary(const struct program *program);
/* The width of the widest value that is all-reduced, or 0 if none is. */
uint32_t program_all_reduce_width(const struct program *program);
