/* Chooses the experts' kernels by the number of rows. All of them give the same bits. How many rows
 * each expert has is known only on the GPU, so every launch allows for any routing. */
#include "kernels/cuda/forward/experts.h"

#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/forward/rows.h"
#include "kernels/cuda/forward/values.h"
#include "kernels/cuda/gemm/linear.h"
#include "runtime/integer.h"

bool forward_experts_prepare(struct gpu *gpu, const struct op *op, struct error *error)
{
    struct expert_stack *stack = arena_new(&gpu->context.arena, 1, sizeof *stack);
    if (!stack)
        return error_no_memory(error);
    *stack = (struct expert_stack){op->weights[0], op->routing.experts, .picks = op->routing.picks};
    struct weight *experts = &gpu->weights[stack->first];
    experts->stack = stack;
    for (uint32_t i = 1; i < stack->count; i++)
        experts[i] = experts[0];
    return true;
}

/* Tiles of a few rows suit a step in which few experts have more than that. */
static uint32_t tile_rows_choose(const struct gpu *gpu, const struct op *route, uint32_t rows)
{
    const struct stream *stream = &gpu->context.stream;
    uint32_t expert_rows = divide_up(rows * route->routing.picks, route->routing.experts);
    if (!stream->uses_tensor_cores)
        return GEMM_PORTABLE_TILE_ROWS;
    if (rows <= GROUPED_FEW_TILE_ROWS || expert_rows <= GROUPED_FEW_TILE_ROWS / 2)
        return MIN(rows, GROUPED_FEW_TILE_ROWS);
    if (expert_rows <= GROUPED_SOME_TILE_ROWS / 2)
        return GROUPED_SOME_TILE_ROWS;
    if (!stream->is_hopper)
        return GROUPED_MANY_TILE_ROWS;
    uint32_t tile_rows = UINT32_MAX;
    for (const struct op *op = route; op->kind != OP_COMBINE; op++) {
        if (op_is_routed(op))
            tile_rows =
                MIN(tile_rows, gemm_hopper_tile_rows(stream, &gpu->weights[op->weights[0]].matrix,
                                                     expert_rows));
    }
    return tile_rows;
}

/* Each expert that is picked has at most one tile that is not full. */
static uint32_t max_tiles(struct routing routing, uint32_t rows, uint32_t tile_rows)
{
    uint32_t picks = rows * routing.picks;
    uint32_t experts = MIN(picks, routing.experts);
    return rows <= tile_rows ? experts : experts + (picks - experts) / tile_rows;
}

void forward_route(struct gpu *gpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    const struct weight *weight = &gpu->weights[op->weights[0]];
    uint32_t rows = row_count(gpu, op->out);
    uint32_t tile_rows = tile_rows_choose(gpu, op, rows);
    gpu->groups = (struct row_groups){
        .tiles = gpu->routes.tiles,
        .tile_count = &gpu->routes.counts->tiles,
        .max_tiles = max_tiles(op->routing, rows, tile_rows),
        .tile_rows = tile_rows,
        .experts = op->routing.experts,
    };
    bool has_token_rows = value_of(gpu, op->out)->rows == ROWS_TOKENS || keeps_all_rows(gpu);
    struct router router = {
        .routing = op->routing,
        .routes = gpu->routes,
        .input = gpu->values[op->in[0]],
        .matrix = weight->matrix.codes,
        .bias = weight->bias,
        .choice_bias = vector_of(gpu, op->weights[1]),
        .expert_scales = vector_of(gpu, op->weights[2]),
        .scale = op->scale,
        .width = weight->width,
        .rows = rows,
        .step_rows = has_token_rows ? gpu->step.rows : NULL,
        .tile_rows = tile_rows,
        .max_tiles = gpu->groups.max_tiles,
    };
    if (instruction->norm && router_is_fused(&gpu->context.stream, rows, router.width))
        router.norm = forward_norm(gpu, instruction->norm);
    else if (instruction->norm)
        forward_rows_queue_norm(gpu, forward_norm(gpu, instruction->norm), rows);
    forward_rows_flush(gpu);
    router_launch(&gpu->context.stream, router);
}

/* Points the GEMM at a copy of its inputs, with grouped rows and the experts' order of columns. */
static void inputs_gather(struct gpu *gpu, const struct op *op, struct packed_gemm *gemm,
                          bool is_grouped)
{
    const struct weight *weight = &gpu->weights[op->weights[0]];
    struct expert_gather gather = {
        .routes = gpu->routes,
        .groups = gemm->groups,
        .source = gemm->gemm.input,
        .target = gpu->scratch.reordered.memory,
        .order = weight->order,
        .source_width = weight->width,
        .target_width = gemm->gemm.shape.inputs,
        .pick_count = gemm->gemm.rows,
        .row_picks = is_grouped ? 0 : op->routing.picks,
    };
    expert_gather_launch(&gpu->context.stream, gather);
    gemm->gemm.input = gather.target;
}

void forward_experts(struct gpu *gpu, const struct instruction *instruction)
{
    const struct stream *stream = &gpu->context.stream;
    const struct op *op = instruction->op;
    const struct weight *weight = &gpu->weights[op->weights[0]];
    struct packed_gemm gemm =
        linear_gemm(weight, gpu->values[op->in[0]], gpu->values[instruction_last(instruction)->out],
                    row_count(gpu, op->out) * op->routing.picks);
    gemm.groups = gpu->groups;
    gemm.groups.expert_bytes = weight->stack->expert_bytes;
    bool uses_wgmma = stream->is_hopper && gemm.groups.tile_rows > GROUPED_SOME_TILE_ROWS;
    bool uses_mma = stream->uses_tensor_cores && !uses_wgmma;
    bool is_grouped = value_of(gpu, op->in[0])->order == ORDER_GROUPED;

    forward_rows_flush(gpu);
    if (weight->order || (!is_grouped && !uses_mma))
        inputs_gather(gpu, op, &gemm, is_grouped);
    else if (!is_grouped)
        gemm.groups.sources = gpu->routes.sources;
    /* The GEMM that made a grouped input let no kernel start until the router had ended. */
    gemm.groups.is_known_early = is_grouped;
    if (!stream->uses_tensor_cores)
        linear_unfused_launch(gpu, gemm, gpu->values[op->out]);
    else if (uses_wgmma)
        gemm_hopper_launch(stream, gemm);
    else
        gemm_grouped_launch(stream, gemm);
}
