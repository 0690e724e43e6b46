/* Moves the ranks' parts, by NCCL or through the host, and has combine.cu combine them.
 *
 * A small all-reduce is one-shot: every rank gathers all parts whole, and adds them. A large one is
 * two-shot: each rank adds up one chunk of the parts, and the chunks are then gathered. That takes
 * two exchanges, but moves less data. */
#include "kernels/cuda/collective/group.h"

#include "kernels/cuda/collective/combine.h"
#include "kernels/cuda/host/sizes.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

#define AWAIT_PAUSE_NS (100 * 1000)

static bool uses_host(const struct group *group)
{
    return group->collective->transport == TRANSPORT_HOST;
}

static size_t logit_part_count(const struct group *group, uint32_t rows)
{
    return rows * logit_part_width(group->vocabulary, group->collective->ranks);
}

/* ---- Through the host ---- */

static void host_call_run(void *argument)
{
    const struct host_call *call = argument;
    const struct collective *collective = call->group->collective;
    collective->all_reduce(collective->context, call->group->pinned, call->count);
}

static void host_call_launch(const struct group *group, struct host_call *call)
{
    cudaStream_t stream = group->context->stream.handle;
    size_t bytes = call->count * sizeof(float);
    cudaMemcpyAsync(group->pinned, group->parts, bytes, cudaMemcpyDeviceToHost, stream);
    cudaLaunchHostFunc(stream, host_call_run, call);
    cudaMemcpyAsync(group->parts, group->pinned, bytes, cudaMemcpyHostToDevice, stream);
}

static struct host_call *host_calls_new(struct group *group, uint32_t max_rows, size_t row_count)
{
    struct host_call *calls = arena_new(&group->context->arena, max_rows + 1, sizeof *calls);
    for (uint32_t rows = 0; calls && rows <= max_rows; rows++)
        calls[rows] = (struct host_call){group, rows * row_count};
    return calls;
}

/* ---- Opening and closing ---- */

bool group_reserve(struct group *group, struct context *context, const struct device_config *config,
                   struct error *error)
{
    static const char purpose[] = "the all-reduces";
    static const char remedy[] = "Lower --step-tokens or --max-batch";
    const struct collective *collective = &config->collective;
    const struct device_limits *limits = &config->limits;
    if (!collective->all_reduce)
        return true;
    *group = (struct group){
        .context = context,
        .collective = collective,
        .communicator = {.context = context, .collective = collective},
        .width = padded(program_all_reduce_width(config->program)),
        .vocabulary = program_vocabulary(config->program),
    };
    uint64_t bytes = parts_bytes(config);
    group->parts = context_allocate(context, MEMORY_GPU, bytes, purpose, remedy, error);
    if (!group->parts)
        return false;
    cudaMemsetAsync(group->parts, 0, bytes, context->stream.handle);
    if (!uses_host(group))
        return true;
    group->all_reduce_calls = host_calls_new(group, limits->step_tokens, group->width);
    group->logit_calls =
        host_calls_new(group, limits->max_samples, collective->ranks * logit_part_count(group, 1));
    if (context->arena.failed)
        return error_no_memory(error);
    group->pinned = context_allocate(context, MEMORY_PINNED, bytes, purpose, remedy, error);
    return group->pinned;
}

void group_connect(struct group *group)
{
    if (!uses_host(group))
        communicator_open(&group->communicator);
}

void group_disconnect(struct group *group)
{
    communicator_close(&group->communicator);
}

bool group_is_lost(const struct group *group)
{
    return group->collective && group->collective->await_loss(group->collective->context, 0);
}

void group_watch(struct group *group)
{
    communicator_watch(&group->communicator);
}

void group_await(struct group *group)
{
    struct timespec pause = clock_timespec(AWAIT_PAUSE_NS);
    while (group->collective &&
           cudaStreamQuery(group->context->stream.handle) == cudaErrorNotReady) {
        group_watch(group);
        nanosleep(&pause, NULL);
    }
    group_watch(group);
}

/* ---- All-reduce ---- */

/* With two ranks, two-shot would move just as much data. */
static bool uses_one_shot(const struct group *group, size_t count)
{
    uint32_t ranks = group->collective->ranks;
    return !uses_host(group) && (ranks == 2 || ranks * count <= ONE_SHOT_MAX_VALUES);
}

float *group_all_reduce_input(const struct group *group, uint32_t rows)
{
    size_t count = (size_t)rows * group->width;
    return group->parts + (uses_one_shot(group, count) ? group->collective->rank * count : 0);
}

/* Leaves the sum where this rank's part was. */
static void two_shot_all_reduce(struct group *group, size_t count)
{
    uint32_t ranks = group->collective->ranks;
    size_t chunk = round_up(divide_up(count, ranks), WIDTH_MULTIPLE);
    float *received = group->parts + ranks * chunk;
    communicator_all_to_all(&group->communicator, group->parts, received, chunk);
    struct reduction sum = {received, group->parts + group->collective->rank * chunk, chunk, ranks,
                            1};
    reduce_launch(&group->context->stream, sum, false);
    communicator_all_gather(&group->communicator, group->parts, chunk);
}

void group_all_reduce(struct group *group, float *target, uint32_t rows, const struct op *add)
{
    size_t count = (size_t)rows * group->width;
    bool is_one_shot = uses_one_shot(group, count);
    if (is_one_shot)
        communicator_all_gather(&group->communicator, group->parts, count);
    else if (uses_host(group))
        host_call_launch(group, &group->all_reduce_calls[rows]);
    else
        two_shot_all_reduce(group, count);
    struct reduction sum = {group->parts, target, count, is_one_shot ? group->collective->ranks : 1,
                            add ? add->scale : 1};
    reduce_launch(&group->context->stream, sum, add != NULL);
}

void group_all_reduce_values(struct group *group, float *values, size_t count, float *scratch)
{
    cudaStream_t stream = group->context->stream.handle;
    uint32_t rows = divide_up(count, group->width);
    cudaMemcpyAsync(group_all_reduce_input(group, rows), values, count * sizeof *values,
                    cudaMemcpyHostToDevice, stream);
    group_all_reduce(group, scratch, rows, NULL);
    group_await(group);
    cudaMemcpyAsync(values, scratch, count * sizeof *values, cudaMemcpyDeviceToHost, stream);
}

/* ---- Logits ---- */

float *group_logit_part(const struct group *group, uint32_t rows)
{
    return group->parts + group->collective->rank * logit_part_count(group, rows);
}

/* The host's transport can only add, so each rank gives zeros for the others' parts. */
static void parts_gather_on_host(const struct group *group, uint32_t rows)
{
    size_t count = logit_part_count(group, rows);
    for (uint32_t rank = 0; rank < group->collective->ranks; rank++) {
        if (rank != group->collective->rank)
            cudaMemsetAsync(group->parts + rank * count, 0, count * sizeof(float),
                            group->context->stream.handle);
    }
    host_call_launch(group, &group->logit_calls[rows]);
}

void group_all_gather_logits(struct group *group, float *logits, uint32_t rows)
{
    size_t count = logit_part_count(group, rows);
    if (uses_host(group))
        parts_gather_on_host(group, rows);
    else
        communicator_all_gather(&group->communicator, group->parts, count);
    struct logit_concat concat = {group->parts, logits, count, group->collective->ranks,
                                  group->vocabulary};
    logit_concat_launch(&group->context->stream, concat, rows);
}
