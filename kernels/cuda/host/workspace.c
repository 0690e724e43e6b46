/* Allocates all the memory that steps need, at the sizes of sizes.h. */
#include "kernels/cuda/host/workspace.h"

#include "runtime/integer.h"

/* Allocates until one fails, and then does nothing. */
struct allocations {
    struct context *context;
    struct error *error;
    bool failed;
};

static void *reserve_in(struct allocations *allocations, enum memory_kind kind, uint64_t bytes)
{
    if (allocations->failed)
        return NULL;
    void *memory = context_allocate(allocations->context, kind, bytes, "the workspace",
                                    "Lower --step-tokens or --max-batch, or use a smaller model",
                                    allocations->error);
    allocations->failed = !memory;
    return memory;
}

static void *reserve_zeroed(struct allocations *allocations, uint64_t bytes)
{
    void *memory = reserve_in(allocations, MEMORY_GPU, bytes);
    if (memory)
        cudaMemsetAsync(memory, 0, bytes, allocations->context->stream.handle);
    return memory;
}

static cudaEvent_t reserve_event(struct allocations *allocations)
{
    cudaEvent_t event = NULL;
    if (!allocations->failed)
        allocations->failed = !cuda_check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
                                          "creating an event", allocations->error);
    return event;
}

static void values_reserve(struct gpu *gpu, struct allocations *allocations)
{
    const struct compiled *compiled = &gpu->compiled;
    for (uint32_t i = 0; i < compiled->buffer_count; i++)
        gpu->buffers[i] = reserve_zeroed(allocations, compiled->buffers[i].bytes);
    for (value_id value = 0; value < compiled->program.value_count; value++) {
        uint32_t buffer = compiled->value_buffers[value];
        gpu->values[value] = buffer == NO_BUFFER ? NULL : gpu->buffers[buffer];
    }
}

static struct sampler sampler_of(const struct gpu *gpu)
{
    const struct program *program = &gpu->compiled.program;
    uint32_t vocabulary = program_vocabulary(program);
    return (struct sampler){
        .logits = gpu->values[program_logits(program)],
        .counts = gpu->regions[REGION_COUNTS],
        .last_tokens = gpu->regions[REGION_LAST_TOKENS],
        .splits = gpu->regions[REGION_SPLITS],
        .searches = gpu->regions[REGION_SEARCHES],
        .results = gpu->regions[REGION_RESULTS],
        .vocabulary = vocabulary,
        .drawable_tokens = gpu->config.drawable_tokens,
        .width = padded(vocabulary),
        .split_count = divide_up(vocabulary, SPLIT_TOKENS),
    };
}

/* Allocates the pinned host buffers for copies to and from the GPU's regions. */
static void transfers_reserve(struct gpu *gpu, const struct region_sizes *sizes,
                              struct allocations *allocations)
{
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT; i++) {
        gpu->queued_steps[i].pinned_step =
            reserve_in(allocations, MEMORY_PINNED, sizes->bytes[REGION_STEP]);
        gpu->queued_steps[i].pinned_results =
            reserve_in(allocations, MEMORY_PINNED, sizes->bytes[REGION_RESULTS]);
        gpu->queued_steps[i].pinned_experts_read =
            reserve_in(allocations, MEMORY_PINNED, sizeof(uint32_t));
        gpu->queued_steps[i].done = reserve_event(allocations);
    }
    gpu->upload.bytes = sizes->bytes[REGION_UPLOAD];
    gpu->upload.device_buffer = gpu->regions[REGION_UPLOAD];
    for (int i = 0; i < UPLOAD_BUFFERS; i++) {
        gpu->upload.pinned[i] = reserve_in(allocations, MEMORY_PINNED, gpu->upload.bytes);
        gpu->upload.copied[i] = reserve_event(allocations);
    }
}

bool workspace_reserve(struct gpu *gpu, struct error *error)
{
    const struct program *program = &gpu->compiled.program;
    struct arena *arena = &gpu->context.arena;
    gpu->buffers = arena_new(arena, gpu->compiled.buffer_count, sizeof *gpu->buffers);
    gpu->values = arena_new(arena, program->value_count, sizeof *gpu->values);
    gpu->graphs = arena_new(arena, graphs_needed(&gpu->config.limits), sizeof *gpu->graphs);
    if (arena->failed)
        return error_no_memory(error);

    struct allocations allocations = {.context = &gpu->context, .error = error};
    struct region_sizes sizes = region_sizes(program, &gpu->step_builder, gpu->device.info.dtype);
    values_reserve(gpu, &allocations);
    for (int region = 0; region < REGION_COUNT; region++)
        gpu->regions[region] = reserve_zeroed(&allocations, sizes.bytes[region]);
    transfers_reserve(gpu, &sizes, &allocations);
    if (allocations.failed || !group_reserve(&gpu->group, &gpu->context, &gpu->config, error))
        return false;
    gpu->sampler = sampler_of(gpu);
    gpu->scratch.reordered =
        (struct scratch_buffer){gpu->regions[REGION_REORDERED], sizes.bytes[REGION_REORDERED]};
    routes_place(&gpu->routes, gpu->regions[REGION_ROUTES], program,
                 gpu->config.limits.step_tokens);
    cudaMemcpyAsync(gpu->regions[REGION_FREQUENCIES], program->frequencies,
                    sizes.bytes[REGION_FREQUENCIES], cudaMemcpyHostToDevice,
                    gpu->context.stream.handle);
    return context_synchronize(&gpu->context, "clearing the workspace", error);
}

void workspace_release(struct gpu *gpu)
{
    for (int i = 0; i < DEVICE_STEPS_IN_FLIGHT && gpu->queued_steps[i].done; i++)
        cudaEventDestroy(gpu->queued_steps[i].done);
    for (int i = 0; i < UPLOAD_BUFFERS && gpu->upload.copied[i]; i++)
        cudaEventDestroy(gpu->upload.copied[i]);
}
