/* Describes an engine from its options, its model's program and its ranks' report. */
#include "engine/info.h"

#include "engine/options.h"
#include "kernels/program/block_layout.h"
#include "text/codec.h"

static void experts_fill(troupe_info *info, const struct program *program)
{
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_ROUTE)
            continue;
        info->expert_layers++;
        info->experts = op->routing.experts;
        info->experts_per_token = op->routing.picks;
    }
}

/* False if memory ran out. */
static bool layers_fill(troupe_engine *engine, const struct program *program, enum dtype kv_dtype,
                        bool kv_is_fp8)
{
    uint32_t count = program->kv_layer_count;
    uint32_t *windows = arena_new(&engine->arena, count, sizeof *windows);
    uint64_t *flops = arena_new(&engine->arena, count, sizeof *flops);
    uint64_t *bytes = arena_new(&engine->arena, count, sizeof *bytes);
    if (!windows || !flops || !bytes)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        struct heads heads = program->kv_layers[i].heads;
        windows[i] = program->kv_layers[i].window;
        flops[i] = 4 * (uint64_t)heads.query * heads.size;
        bytes[i] = heads.kv * kv_head_bytes(heads.size, kv_is_fp8 ? 1 : dtype_bytes(kv_dtype));
    }
    engine->info.layers = count;
    engine->info.windows = windows;
    engine->info.layer_attention_flops = flops;
    engine->info.layer_kv_bytes = bytes;
    return true;
}

bool info_fill(troupe_engine *engine, const troupe_options *options,
               const struct rank_report *report, struct error *error)
{
    const struct model_config *model = model_config(engine->model);
    const struct device_info *device = &report->device;
    const struct actor_config *config = &engine->config;
    const struct codec *codec = config->vocabulary.codec;
    struct model_size size = model_size(engine->model, device);
    struct model_flops flops = model_flops(engine->model);
    const char *collective = report->transport == TRANSPORT_HOST ? "host" : "nccl";
    enum dtype activations = device->maps_weights ? DTYPE_FLOAT32 : device->dtype;
    engine->info = (troupe_info){
        .architecture = model->architecture,
        .device = device->name,
        .dtype = dtype_name(device->maps_weights && !options->random_weights ? model->dtype
                                                                             : device->dtype),
        .parameters = size.parameters,
        .weight_bytes = size.bytes,
        .step_weight_bytes = size.step_bytes,
        .kv_token_bytes = device->kv_token_bytes,
        .vocabulary = model->shape.vocabulary,
        .max_context = config->limits.device.max_context,
        .max_batch = config->limits.device.max_batch,
        .step_tokens = config->limits.device.step_tokens,
        .max_queue = config->limits.max_queue,
        .block_size = config->limits.device.block_size,
        .kv_blocks = config->limits.kv_blocks,
        .swap_blocks = config->limits.swap_blocks,
        .has_chat_template = codec && codec_has_template(codec),
        .temperature = model->temperature,
        .top_k = model->top_k,
        .top_p = model->top_p,
        .min_p = model->min_p,
        .repetition_penalty = model->repetition_penalty,
        .device_bytes = report->used_bytes,
        .token_flops = flops.token,
        .attention_flops = flops.attention,
        .logits_flops = flops.logits,
        .ranks = config->limits.ranks,
        .replicas = config->limits.replicas,
        .collective = config->limits.ranks > 1 ? collective : "none",
        .collective_settings = transport_settings(report->transport),
        .quantization = packing_name(model_packing(engine->model)),
        .kv_dtype = options_kv_is_fp8(options) ? "fp8" : dtype_name(activations),
        .expert_bytes = size.expert_bytes,
    };
    const struct program *program = model_program(engine->model);
    experts_fill(&engine->info, program);
    return layers_fill(engine, program, activations, options_kv_is_fp8(options)) ||
           error_no_memory(error);
}
