/* Reads the settings of routing, and appends the operations of MLPs. */
#include "model/builder/mlp.h"

#include <string.h>

#include "model/builder/declare.h"
#include "model/config/setting.h"
#include "model/families/family.h"

const struct expert_names usual_expert_names = {
    .router = "mlp.gate",
    .list = "mlp.experts",
    .gate = "gate_proj",
    .up = "up_proj",
    .down = "down_proj",
    .stacked_gate_up = "mlp.experts.gate_up_proj",
    .stacked_down = "mlp.experts.down_proj",
};

/* ---- Settings ---- */

/* transformers takes num_local_experts for a family's own name, and num_experts for that one. */
static const char *experts_setting(const struct builder *builder, const char *name)
{
    const char *alias =
        strcmp(name, "num_local_experts") == 0 ? "num_experts" : "num_local_experts";
    return !setting_find(builder->file, name) && setting_find(builder->file, alias) ? alias : name;
}

struct routing routing_read(struct builder *builder, const char *experts_name,
                            uint32_t usual_experts, const char *picks_name, uint32_t usual_picks)
{
    experts_name = experts_setting(builder, experts_name);
    uint32_t experts = builder_count(builder, experts_name, 1, usual_experts);
    uint32_t picks = builder_count(builder, picks_name, 1, usual_picks);
    if (picks > experts)
        BUILDER_FAIL(builder, TROUPE_CORRUPT, "%s (%u) is more than %s (%u)", picks_name, picks,
                     experts_name, experts);
    if (experts > MAX_EXPERTS || picks > MAX_PICKS)
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "%s is %u and %s is %u. Use a model that picks at most %d of %d experts",
                     experts_name, experts, picks_name, picks, MAX_PICKS, MAX_EXPERTS);
    return (struct routing){experts, picks, SCORING_SOFTMAX, .normalizes = true};
}

void routing_read_groups(struct builder *builder, struct routing *routing)
{
    uint32_t groups = builder_count_up_to(builder, "n_group", 1, MAX_EXPERT_GROUPS, 1);
    uint32_t best = builder_count_up_to(builder, "topk_group", 1, groups, 1);
    uint32_t size = routing->experts / groups;
    if (routing->experts % groups != 0 || (groups > 1 && size < 2))
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "n_group (%u) must divide the %u experts into equal groups of at least 2",
                     groups, routing->experts);
    if (best * size < routing->picks)
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "topk_group (%u) leaves %u experts, but each token picks %u", best,
                     best * size, routing->picks);
    routing->groups = groups;
    routing->best_groups = best;
}

/* ---- Operations ---- */

struct gated_mlp {
    const char *gate;
    const char *up;
    const char *down;
    const char *fused_gate_up; /* each of these two may be NULL */
    const char *fused_down;
    uint32_t width;
    bool has_bias;
};

static struct matrix_declaration gate_up_of(const struct builder *builder, struct gated_mlp mlp)
{
    return (struct matrix_declaration){WEIGHT_GATE_UP,
                                       builder->config->shape.hidden,
                                       {{mlp.gate, mlp.width}, {mlp.up, mlp.width}},
                                       mlp.has_bias,
                                       .fused_module = mlp.fused_gate_up};
}

static struct matrix_declaration down_of(const struct builder *builder, struct gated_mlp mlp)
{
    return (struct matrix_declaration){WEIGHT_MATRIX,
                                       mlp.width,
                                       {{mlp.down, builder->config->shape.hidden}},
                                       mlp.has_bias,
                                       .joins_residual = true,
                                       .fused_module = mlp.fused_down};
}

static value_id dense_mlp(const struct builder *builder, value_id normed, struct gated_mlp mlp)
{
    struct program *program = builder->program;
    weight_id gate_up = declare_matrix(builder, gate_up_of(builder, mlp));
    weight_id down = declare_matrix(builder, down_of(builder, mlp));
    value_id inner = program_linear(program, normed, gate_up, VALUE_ACTIVATION);
    inner = program_gate(program, inner, builder->config->family->activation);
    return program_linear(program, inner, down, VALUE_FLOAT32);
}

value_id block_mlp(const struct builder *builder, value_id normed, struct mlp_options options)
{
    struct gated_mlp mlp = {"mlp.gate_proj",
                            "mlp.up_proj",
                            "mlp.down_proj",
                            options.is_fused ? "mlp.gate_up_proj" : NULL,
                            .width = builder->config->shape.mlp,
                            .has_bias = options.has_bias};
    return dense_mlp(builder, normed, mlp);
}

static value_id shared_expert(const struct builder *builder, value_id normed, uint32_t width)
{
    struct gated_mlp mlp = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj",
                            "mlp.shared_experts.down_proj", .width = width};
    return width ? dense_mlp(builder, normed, mlp) : NO_VALUE;
}

static value_id route(const struct builder *builder, value_id in,
                      const struct expert_options *options)
{
    uint32_t experts = options->routing.experts;
    struct matrix_declaration router = {WEIGHT_ROUTER,
                                        builder->config->shape.hidden,
                                        {{options->names.router, experts}},
                                        .has_bias = options->has_bias};
    struct route_options route = {options->routing, declare_matrix(builder, router), NO_WEIGHT,
                                  NO_WEIGHT, options->scale ? options->scale : 1};
    if (options->choice_bias)
        route.choice_bias = declare_parameter(builder, options->choice_bias, experts, RANDOM_BIAS);
    if (options->expert_scales)
        route.expert_scales =
            declare_parameter(builder, options->expert_scales, experts, RANDOM_FACTOR);
    return program_route(builder->program, in, route);
}

/* Returns a row for each pick. */
static value_id routed_mlp(const struct builder *builder, value_id normed, value_id routes,
                           const struct expert_options *options)
{
    struct program *program = builder->program;
    const struct expert_names *names = &options->names;
    struct gated_mlp mlp = {
        names->gate,         names->up,      names->down,      names->stacked_gate_up,
        names->stacked_down, options->width, options->has_bias};
    struct experts_declaration experts = {gate_up_of(builder, mlp), names->list,
                                          options->routing.experts, options->is_interleaved};
    weight_id gate_up = declare_experts(builder, experts);
    experts.matrix = down_of(builder, mlp);
    weight_id down = declare_experts(builder, experts);
    value_id inner = program_experts(program, normed, routes, gate_up, VALUE_ACTIVATION);
    inner = program_gate(program, inner, builder->config->family->activation);
    return program_experts(program, inner, routes, down, VALUE_FLOAT32);
}

value_id block_experts(struct builder *builder, value_id router_input, value_id normed,
                       const struct expert_options *options)
{
    builder->expert_count += options->routing.experts;
    if (builder->expert_count > MODEL_MAX_EXPERTS)
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "the layers have more than %d experts in all. Use a smaller model",
                     MODEL_MAX_EXPERTS);
    if (builder->has_failed) /* the counts may then be anything */
        return normed;
    value_id routes = route(builder, router_input, options);
    value_id shared = shared_expert(builder, normed, options->shared_width);
    value_id results = routed_mlp(builder, normed, routes, options);
    return program_combine(builder->program, results, routes, shared);
}
