/* Opens and closes the CPU device, and queues steps for its step thread. That thread runs each
 * forward pass, and shares the work of every operation with the thread pool. */
#include "kernels/cpu/cpu.h"

#include <stdio.h>

#include "kernels/cpu/ceilings.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/weight.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "runtime/thread.h"

/* Rough: one fused multiply-add of a vector in each cycle, and one thread's memcpy. */
#define LANE_FLOPS_PER_S 5e9
#define SWAP_BYTES_PER_S 8e9

/* Copies may depend on each other, so the step thread does them alone. */
static void step_run(struct cpu *cpu)
{
    const struct plan *plan = cpu->step.plan;
    for (uint32_t i = 0; i < plan->copy_count && !atomic_load(&cpu->queue.closing); i++)
        kv_store_copy(&cpu->store, &plan->copies[i]);
    if (plan->token_count)
        forward_run(cpu);
}

static void *step_thread_run(void *argument)
{
    struct cpu *cpu = argument;
    struct cpu_queue *queue = &cpu->queue;
    for (unsigned finished = 0;;) {
        uint32_t seen = doorbell_count(&queue->changed);
        if (atomic_load(&queue->closing))
            return NULL;
        if (atomic_load(&queue->launched) == finished) {
            doorbell_wait(&queue->changed, seen, CLOCK_NEVER);
            continue;
        }
        cpu->step = queue->steps[finished % DEVICE_STEPS_IN_FLIGHT];
        cpu->experts_read = 0;
        step_run(cpu);
        queue->experts_read[finished % DEVICE_STEPS_IN_FLIGHT] = cpu->experts_read;
        atomic_store(&queue->finished, ++finished);
        if (cpu->config.wake)
            cpu->config.wake(cpu->config.wake_context);
    }
}

static void cpu_launch(struct device *device, const struct plan *plan, struct plan_result *results)
{
    struct cpu_queue *queue = &cpu_of(device)->queue;
    unsigned launched = atomic_load(&queue->launched);
    queue->steps[launched % DEVICE_STEPS_IN_FLIGHT] = (struct cpu_step){plan, results};
    atomic_store(&queue->launched, launched + 1);
    doorbell_ring(&queue->changed);
}

static enum device_poll cpu_poll(struct device *device, struct error *error)
{
    (void)error;
    struct cpu_queue *queue = &cpu_of(device)->queue;
    if (atomic_load(&queue->finished) == queue->reported)
        return DEVICE_RUNNING;
    device->experts_read = queue->experts_read[queue->reported++ % DEVICE_STEPS_IN_FLIGHT];
    return DEVICE_DONE;
}

static void cpu_abandon(struct device *device)
{
    thread_pool_abandon(cpu_of(device)->thread_pool);
}

static void cpu_close(struct device *device)
{
    struct cpu *cpu = cpu_of(device);
    if (cpu->queue.has_thread) {
        atomic_store(&cpu->queue.closing, true);
        thread_pool_abandon(cpu->thread_pool);
        doorbell_ring(&cpu->queue.changed);
        pthread_join(cpu->queue.thread, NULL);
    }
    thread_pool_close(cpu->thread_pool);
    workspace_free(&cpu->workspace);
    workspace_free(&cpu->weight_memory);
    arena_free(&cpu->arena);
    allocator_free(cpu->config.allocator, cpu);
}

static void info_fill(struct cpu *cpu)
{
    uint32_t threads = cpu->config.threads;
    struct device_info *info = &cpu->device.info;
    snprintf(info->name, sizeof info->name, "CPU (%u thread%s, %s)", threads,
             threads == 1 ? "" : "s", cpu->simd->title);
    snprintf(info->kind, sizeof info->kind, "a CPU with %s", cpu->simd->title);
    info->dtype = cpu->config.dtype;
    info->maps_weights = true;
    info->kv_token_bytes =
        cpu->config.program->caches.count * cpu->store.block_bytes / cpu->store.block_size;
    info->flops_per_s = LANE_FLOPS_PER_S * cpu->simd->lanes * threads;
    info->swap_bytes_per_s = SWAP_BYTES_PER_S;
}

static bool cpu_start(struct cpu *cpu, struct error *error)
{
    struct device_config *config = &cpu->config;
    cpu->simd = simd_find(config, error);
    if (!cpu->simd)
        return false;
    cpu->thread_pool = thread_pool_open(config->threads, machine_cpus(""), &cpu->workspace, error);
    if (!cpu->thread_pool)
        return false;
    config->threads = thread_pool_size(cpu->thread_pool);
    kv_store_init(&cpu->store, config, cpu->simd);
    if (!forward_prepare(cpu, error))
        return false;
    info_fill(cpu);
    cpu->queue.has_thread =
        thread_start(&cpu->queue.thread, "troupe-step", step_thread_run, cpu, error);
    return cpu->queue.has_thread;
}

static struct device *cpu_open(const struct device_config *config, struct error *error)
{
    struct cpu *cpu = allocator_new(config->allocator, 1, sizeof *cpu);
    if (!cpu) {
        (void)error_no_memory(error);
        return NULL;
    }
    struct workspace empty = {.allocator = config->allocator};
    *cpu = (struct cpu){
        .device.ops = &cpu_device_ops,
        .config = *config,
        .workspace = empty,
        .weight_memory = empty,
        .arena.allocator = config->allocator,
    };
    if (cpu_start(cpu, error))
        return &cpu->device;
    cpu_close(&cpu->device);
    return NULL;
}

/* The system counts untouched memory as free. */
static struct device_memory cpu_memory(struct device *device)
{
    const struct cpu *cpu = cpu_of(device);
    struct machine_memory machine = machine_memory("");
    uint64_t unseen_bytes = cpu->workspace.bytes;
    return (struct device_memory){
        .total_bytes = machine.total_bytes,
        .free_bytes = machine.available_bytes - MIN(machine.available_bytes, unseen_bytes),
        .used_bytes = unseen_bytes + cpu->weight_memory.bytes,
    };
}

static bool cpu_kv_allocate(struct device *device, uint32_t blocks, uint32_t swap_blocks,
                            struct error *error)
{
    struct cpu *cpu = cpu_of(device);
    return kv_store_allocate(&cpu->store, blocks, swap_blocks, &cpu->workspace, error);
}

/* Loading has read the weights in, and there is nothing else to prepare. */
static bool cpu_warm_up(struct device *device, struct error *error)
{
    (void)device, (void)error;
    return true;
}

/* The CPU uses only the host's transport, which connects by itself. */
static void cpu_connection_keep(struct device *device)
{
    (void)device;
}

static bool cpu_all_reduce(struct device *device, float *values, size_t count, struct error *error)
{
    (void)error;
    const struct collective *collective = &cpu_of(device)->config.collective;
    collective->all_reduce(collective->context, values, count);
    return true;
}

const struct device_ops cpu_device_ops = {
    .open = cpu_open,
    .ceilings_measure = ceilings_measure,
    .close = cpu_close,
    .memory = cpu_memory,
    .weight_load = weight_load,
    .kv_allocate = cpu_kv_allocate,
    .warm_up = cpu_warm_up,
    .connect = cpu_connection_keep,
    .disconnect = cpu_connection_keep,
    .all_reduce = cpu_all_reduce,
    .launch = cpu_launch,
    .poll = cpu_poll,
    .abandon = cpu_abandon,
};
