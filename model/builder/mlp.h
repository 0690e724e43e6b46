/* Gated MLPs: a dense one, or a mixture of experts. */
#pragma once

#include "model/builder/builder.h"

struct mlp_options {
    bool has_bias;
    bool is_fused; /* the checkpoint has gate_up_proj */
};

/* The names of a layer's experts. */
struct expert_names {
    const char *router;
    const char *list; /* one by one, expert e is LIST.e.GATE, LIST.e.UP and LIST.e.DOWN */
    const char *gate;
    const char *up;
    const char *down;
    const char *stacked_gate_up;
    const char *stacked_down;
};

/* Those of most families. */
extern const struct expert_names usual_expert_names;

struct expert_options {
    struct expert_names names;
    struct routing routing;
    uint32_t width;
    uint32_t shared_width;   /* of mlp.shared_experts, which every token uses; 0 for none */
    float scale;             /* on the picks' weights; 0 for 1 */
    bool has_bias;           /* in the router and in both matrices */
    bool is_interleaved;     /* as in fused_tensor */
    const char *choice_bias; /* each of these two names a parameter, or is NULL */
    const char *expert_scales;
};

/* A softmax routing that normalizes. Both counts are read from the settings with these names, and
 * are required if their `usual` is 0. */
struct routing routing_read(struct builder *builder, const char *experts_name,
                            uint32_t usual_experts, const char *picks_name, uint32_t usual_picks);
/* Limits the picks as n_group and topk_group say. */
void routing_read_groups(struct builder *builder, struct routing *routing);

/* Each of these returns float32. The router reads `router_input`, which must be the last value
 * made, and the experts read `normed`. */
value_id block_mlp(const struct builder *builder, value_id normed, struct mlp_options options);
value_id block_experts(struct builder *builder, value_id router_input, value_id normed,
                       const struct expert_options *options);
