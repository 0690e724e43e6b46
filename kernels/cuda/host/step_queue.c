/* Runs steps on one stream. For each step, the stream gets the swap copies, the plan, the forward
 * pass, the sampler, the copy of the results and an event. The host never waits between two
 * steps. */
#include "kernels/cuda/host/step_queue.h"

#include <string.h>

#include "kernels/cuda/forward/forward.h"
#include "kernels/cuda/host/bucket.h"

/* The rows of the graph that takes this many tokens, or 0 if none does. */
static uint32_t graph_rows(const struct gpu *gpu, uint32_t tokens)
{
    uint32_t max_rows = graph_max_rows(&gpu->config.limits);
    return tokens <= max_rows ? MIN(bucket_end(tokens), max_rows) : 0;
}

uint64_t step_queue_reserve_bytes(const struct gpu *gpu)
{
    uint64_t graphs = graphs_needed(&gpu->config.limits) - gpu->graph_count;
    return driver_reserve_bytes(&gpu->compiled.program, graphs);
}

/* Records the forward pass over gpu->step. */
static bool graph_record(struct gpu *gpu, struct error *error)
{
    static const char doing[] = "recording a graph";
    cudaStream_t stream = gpu->context.stream.handle;
    if (!cuda_check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), doing, error))
        return false;
    forward_launch(gpu);
    cudaError_t launched = cudaGetLastError();
    cudaGraph_t graph = NULL;
    cudaError_t captured = cudaStreamEndCapture(stream, &graph);
    cudaGraphExec_t *executable = &gpu->graphs[gpu->graph_count];
    bool recorded = cuda_check(launched, doing, error) && cuda_check(captured, doing, error) &&
                    cuda_check(cudaGraphInstantiate(executable, graph, 0), doing, error);
    if (graph)
        cudaGraphDestroy(graph);
    gpu->graph_count += recorded;
    return recorded && cuda_check(cudaGraphUpload(*executable, stream), doing, error);
}

static void plan_send(struct gpu *gpu, const struct plan *plan, uint32_t rows, char *pinned)
{
    cudaStream_t stream = gpu->context.stream.handle;
    char *on_gpu = gpu->regions[REGION_STEP];
    size_t bytes = step_builder_write(&gpu->step_builder, plan, rows, pinned, on_gpu, &gpu->step);
    cudaMemcpyAsync(on_gpu, pinned, bytes, cudaMemcpyHostToDevice, stream);
    struct later_tables later = step_builder_later_tables(&gpu->step_builder);
    if (later.count && plan->block_count)
        cudaMemcpy2DAsync(on_gpu + later.offset, later.stride, pinned + later.offset, later.stride,
                          plan->block_count * sizeof *plan->blocks, later.count,
                          cudaMemcpyHostToDevice, stream);
}

/* The sampler runs in rounds. A draw changes its slot, so a slot's second draw must wait for the
 * next round. A draw after a draft need not wait, because it matters only if the draw before it
 * gave the draft. */
static uint32_t round_end(const struct plan *plan, uint32_t first)
{
    const struct plan_sample *last_draw = NULL;
    for (uint32_t i = first; i < plan->sample_count; i++) {
        const struct plan_sample *sample = &plan->samples[i];
        if (sample->given_token != PLAN_TOKEN_DRAWN || sample->draft_number)
            continue;
        if (last_draw && last_draw->slot == sample->slot)
            return i;
        last_draw = sample;
    }
    return plan->sample_count;
}

static void samples_draw(struct gpu *gpu, const struct plan *plan)
{
    const struct stream *stream = &gpu->context.stream;
    for (uint32_t first = 0, end; first < plan->sample_count; first = end) {
        end = round_end(plan, first);
        struct sampler sampler = gpu->sampler;
        sampler.samples = gpu->step.samples + first;
        sampler.rows = gpu->step.rows;
        sampler.biases = gpu->step.biases;
        sampler.masks = gpu->step.masks;
        sampler.logits += (size_t)first * sampler.width;
        sampler.results += first;
        for (uint32_t i = first; i < end; i++) {
            const struct plan_sample *sample = &plan->samples[i];
            if (sample->given_token == PLAN_TOKEN_DRAWN && sample->penalized &&
                sample->history_count)
                history_launch(stream, sampler, gpu->step.history, sample);
        }
        sampler_launch(stream, sampler, plan->samples + first, end - first);
    }
}

bool step_queue_warm_up(struct gpu *gpu, struct error *error)
{
    struct context *context = &gpu->context;
    if (!context_synchronize(context, "loading the weights", error))
        return false;

    /* With no spans every row is padding, so this leaves the KV cache alone. */
    struct plan_sample sample = {.given_token = 0};
    struct plan plan = {.samples = &sample, .sample_count = 1};
    char *pinned = gpu->queued_steps[0].pinned_step;
    plan_send(gpu, &plan, 1, pinned);
    forward_launch(gpu);
    samples_draw(gpu, &plan);
    group_await(&gpu->group);
    if (!context_synchronize(context, "running its first step", error))
        return false;

    for (uint32_t rows = 0; (rows = graph_rows(gpu, rows + 1));) {
        step_builder_write(&gpu->step_builder, &plan, rows, pinned, gpu->regions[REGION_STEP],
                           &gpu->step);
        context_capture_lock(context);
        bool recorded = graph_record(gpu, error);
        context_capture_unlock(context);
        if (!recorded)
            return false;
    }
    return context_synchronize(context, "recording a graph", error);
}

void step_queue_launch(struct gpu *gpu, const struct plan *plan, struct plan_result *results)
{
    static const struct plan nothing;
    struct queued_step *queued = &gpu->queued_steps[gpu->launched++ % DEVICE_STEPS_IN_FLIGHT];
    cudaStream_t stream = gpu->context.stream.handle;
    queued->results = results;
    queued->result_count = plan->sample_count;
    if (group_is_lost(&gpu->group))
        plan = &nothing;

    swap_launch(&gpu->context.stream, gpu->kv_pool, plan->copies, plan->copy_count);
    if (plan->token_count) {
        uint32_t rows = graph_rows(gpu, plan->token_count);
        plan_send(gpu, plan, rows, queued->pinned_step);
        if (rows)
            cudaGraphLaunch(gpu->graphs[bucket_index(rows)], stream);
        else
            forward_launch(gpu);
    }
    if (plan->sample_count) {
        samples_draw(gpu, plan);
        cudaMemcpyAsync(queued->pinned_results, gpu->sampler.results,
                        plan->sample_count * sizeof *results, cudaMemcpyDeviceToHost, stream);
    }
    if (gpu->routes.counts)
        cudaMemcpyAsync(queued->pinned_experts_read, &gpu->routes.counts->experts_read,
                        sizeof(uint32_t), cudaMemcpyDeviceToHost, stream);
    cudaEventRecord(queued->done, stream);
    if (gpu->launch_status == cudaSuccess)
        gpu->launch_status = cudaGetLastError();
}

enum device_poll step_queue_poll(struct gpu *gpu, struct error *error)
{
    struct queued_step *queued = &gpu->queued_steps[gpu->reported % DEVICE_STEPS_IN_FLIGHT];
    if (!cuda_check(gpu->launch_status, "launching a step", error))
        return DEVICE_FAILED;
    cudaError_t status = cudaEventQuery(queued->done);
    group_watch(&gpu->group);
    if (status == cudaErrorNotReady)
        return DEVICE_RUNNING;
    if (!cuda_check(status, "running a step", error))
        return DEVICE_FAILED;
    if (queued->result_count)
        memcpy(queued->results, queued->pinned_results,
               queued->result_count * sizeof *queued->results);
    if (gpu->routes.counts) {
        gpu->device.experts_read = *queued->pinned_experts_read - gpu->experts_read;
        gpu->experts_read = *queued->pinned_experts_read;
    }
    gpu->reported++;
    return DEVICE_DONE;
}

void step_queue_drain(struct gpu *gpu)
{
    cudaStreamSynchronize(gpu->context.stream.handle);
    while (gpu->graph_count > 0)
        cudaGraphExecDestroy(gpu->graphs[--gpu->graph_count]);
}
