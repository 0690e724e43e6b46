/* Reserves all the memory that steps need, from the shape and the limits. */
#include "kernels/cuda/host/gpu.h"

#include "kernels/cuda/host/reserve.h"
#include "runtime/integer.h"

/* Allocates until one fails, and then does nothing. */
struct allocation {
    struct context *context;
    struct error *error;
    bool failed;
};

static void *reserve_in(struct allocation *r, enum place place, uint64_t bytes)
{
    if (r->failed)
        return NULL;
    void *memory =
        context_allocate(r->context, place, bytes, "the workspace",
                         "Lower --step-tokens or --max-batch, or use a smaller model", r->error);
    r->failed = !memory;
    return memory;
}

/* Zeroed. */
static void *reserve(struct allocation *r, uint64_t rows, uint64_t width, size_t size)
{
    void *memory = reserve_in(r, PLACE_GPU, rows * width * size);
    if (memory)
        cudaMemsetAsync(memory, 0, rows * width * size, r->context->stream.handle);
    return memory;
}

static cudaEvent_t reserve_event(struct allocation *r)
{
    cudaEvent_t event = NULL;
    if (!r->failed)
        r->failed = !cuda_check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
                                "creating an event", r->error);
    return event;
}

static void activations_reserve(struct gpu *gpu, struct allocation *r)
{
    const struct device_shape *shape = &gpu->config.shape;
    const struct widths *widths = &gpu->widths;
    struct activations *a = &gpu->activations;
    uint32_t rows = gpu->config.limits.step_tokens;
    size_t size = dtype_bytes(gpu->device.info.dtype);
    a->residual = reserve(r, rows, widths->hidden, sizeof(float));
    a->rope_table = reserve(r, rows, shape->head_size / 2, sizeof(float2));
    a->normed = reserve(r, rows, widths->hidden, size);
    a->projected = reserve(r, rows, MAX(widths->qkv, 2 * widths->mlp), size);
    a->queries = reserve(r, rows, widths->query, size);
    a->attended = reserve(r, rows, widths->query, size);
    a->gated = reserve(r, rows, widths->mlp, size);
    a->kept = reserve(r, gpu->config.limits.max_samples, widths->hidden, sizeof(float));
    a->logits = reserve(r, gpu->config.limits.max_samples, widths->vocabulary, sizeof(float));
    a->partials = reserve(r, gpu->stager.max_partials,
                          shape->heads * (shape->head_size + PARTIAL_EXTRAS), sizeof(float));
    a->next_tile = reserve(r, 1, 1, sizeof *a->next_tile);
}

static void sampler_reserve(struct gpu *gpu, struct allocation *r)
{
    const struct device_limits *limits = &gpu->config.limits;
    struct sampler *s = &gpu->sampler;
    s->vocabulary = gpu->config.shape.vocabulary;
    s->drawable_tokens = gpu->config.drawable_tokens;
    s->width = gpu->widths.vocabulary;
    s->slice_count = divide_up(s->vocabulary, SLICE_TOKENS);
    s->logits = gpu->activations.logits;
    s->counts = reserve(r, limits->max_batch, s->vocabulary, sizeof *s->counts);
    s->last_tokens = reserve(r, limits->max_batch, 1, sizeof *s->last_tokens);
    s->slices = reserve(r, limits->max_samples, s->slice_count, sizeof *s->slices);
    s->searches = reserve(r, limits->max_samples, 1, sizeof *s->searches);
    s->results = reserve(r, limits->max_samples, 1, sizeof *s->results);
}

static void transfers_reserve(struct gpu *gpu, struct allocation *r)
{
    size_t staged_bytes = stager_max_bytes(&gpu->stager);
    size_t result_bytes = gpu->config.limits.max_samples * sizeof(struct plan_result);
    gpu->staged = reserve_in(r, PLACE_GPU, staged_bytes);
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT; i++) {
        gpu->queued_steps[i].staged = reserve_in(r, PLACE_PINNED, staged_bytes);
        gpu->queued_steps[i].landed = reserve_in(r, PLACE_PINNED, result_bytes);
        gpu->queued_steps[i].done = reserve_event(r);
    }
    gpu->upload.bytes = upload_buffer_bytes(gpu->widths.hidden, gpu->widths.mlp);
    gpu->upload.landing = reserve_in(r, PLACE_GPU, gpu->upload.bytes);
    for (int i = 0; i < UPLOAD_BUFFERS; i++) {
        gpu->upload.pinned[i] = reserve_in(r, PLACE_PINNED, gpu->upload.bytes);
        gpu->upload.copied[i] = reserve_event(r);
    }
}

bool workspace_reserve(struct gpu *gpu, struct error *error)
{
    const struct device_shape *shape = &gpu->config.shape;
    struct allocation r = {.context = &gpu->context, .error = error};
    activations_reserve(gpu, &r);
    sampler_reserve(gpu, &r);
    transfers_reserve(gpu, &r);
    gpu->rope_frequencies = reserve(&r, 1, shape->head_size / 2, sizeof(float));
    if (r.failed || !group_reserve(&gpu->group, &gpu->context, &gpu->config, error))
        return false;
    gpu->graphs =
        arena_new(&gpu->context.arena, graphs_needed(&gpu->config.limits), sizeof *gpu->graphs);
    if (!gpu->graphs)
        return error_no_memory(error);
    cudaMemcpyAsync(gpu->rope_frequencies, shape->rope_frequencies,
                    shape->head_size / 2 * sizeof(float), cudaMemcpyHostToDevice,
                    gpu->context.stream.handle);
    return context_finish(&gpu->context, "clearing the workspace", error);
}

bool workspace_add_pool(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks, struct error *error)
{
    struct kv_pool *kv_pool = &gpu->kv_pool;
    uint64_t bytes = gpu->device.info.kv_token_bytes * gpu->config.limits.block_size;
    kv_pool->layers = gpu->config.shape.layers;
    kv_pool->block_bytes = bytes / kv_pool->layers;
    kv_pool->layer_bytes = kv_pool->block_bytes * blocks;
    kv_pool->blocks = context_allocate(&gpu->context, PLACE_GPU, blocks * bytes, "the KV pool",
                                       "Ask for a smaller pool, or lower --memory-fraction", error);
    /* Swap copies whole blocks, with any slots that were never written. */
    if (kv_pool->blocks)
        cudaMemsetAsync(kv_pool->blocks, 0, blocks * bytes, gpu->context.stream.handle);
    if (!kv_pool->blocks || swap_blocks == 0)
        return kv_pool->blocks;
    kv_pool->swap = context_allocate(&gpu->context, PLACE_PINNED, swap_blocks * bytes, "swap",
                                     "Ask for less swap", error);
    return kv_pool->swap;
}

void workspace_release(struct gpu *gpu)
{
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT && gpu->queued_steps[i].done; i++)
        cudaEventDestroy(gpu->queued_steps[i].done);
    for (int i = 0; i < UPLOAD_BUFFERS && gpu->upload.copied[i]; i++)
        cudaEventDestroy(gpu->upload.copied[i]);
}
