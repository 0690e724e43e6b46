/* Runs the kernel set's probes on a pool of its own. Whatever else the machine is doing can only
 * slow a pass down, so a ceiling is the best of many short ones. */
#include "kernels/cpu/ceilings.h"

#include <string.h>

#include "kernels/cpu/machine.h"
#include "kernels/cpu/pool.h"
#include "runtime/byte_size.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    TASK_BYTES = 1 << 20,
    /* More threads reach more caches, and also fill the memory sooner. */
    READ_MIN_TASKS = 256,
    READ_MAX_TASKS = 2048,
    READ_TASKS_PER_THREAD = 32,
    TASK_FLOPS = 1 << 24,
    MULTIPLY_TASKS_PER_CPU = 32,
    PROBE_NS = 150 * 1000 * 1000,
};

struct probe_job {
    const struct simd *simd;
    char *bytes;
};

/* A page that was never written is the system's one page of zeros, which any cache holds. */
static void fill_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct probe_job *job = context;
    memset(job->bytes + (size_t)task * TASK_BYTES, 1, TASK_BYTES);
}

static void read_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct probe_job *job = context;
    volatile float kept = job->simd->probe_read(job->bytes + (size_t)task * TASK_BYTES, TASK_BYTES);
    (void)kept;
}

static void multiply_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)task, (void)thread;
    const struct probe_job *job = context;
    volatile float kept = job->simd->probe_multiply(TASK_FLOPS);
    (void)kept;
}

static double best_tasks_per_s(struct pool *pool, pool_task_fn *run, const struct probe_job *job,
                               uint32_t tasks)
{
    uint64_t best_ns = UINT64_MAX;
    for (uint64_t start_ns = clock_now_ns(), end_ns = start_ns + PROBE_NS; start_ns < end_ns;) {
        pool_run(pool, run, job, tasks);
        uint64_t now_ns = clock_now_ns();
        best_ns = MIN(best_ns, now_ns - start_ns);
        start_ns = now_ns;
    }
    return (double)tasks * NS_PER_S / (double)MAX(best_ns, 1);
}

static bool probes_run(struct pool *pool, const struct simd *simd, struct workspace *workspace,
                       struct device_ceilings *ceilings, struct error *error)
{
    uint32_t cpus = machine_cpus("");
    cpus = MIN(cpus, pool_threads(pool));
    uint32_t read_tasks = MIN(MAX(cpus * READ_TASKS_PER_THREAD, READ_MIN_TASKS), READ_MAX_TASKS);
    uint64_t read_bytes = (uint64_t)read_tasks * TASK_BYTES;
    /* Under a control group's limit the allocation succeeds, and touching it is fatal. */
    bool fits = read_bytes <= machine_memory("").available_bytes;
    struct probe_job job = {simd, fits ? workspace_new(workspace, read_tasks, TASK_BYTES) : NULL};
    if (!job.bytes) {
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory for the %s that timing its bandwidth takes.",
                         byte_size(read_bytes).text);
    }
    pool_run(pool, fill_task, &job, read_tasks);
    ceilings->read_bytes_per_s = TASK_BYTES * best_tasks_per_s(pool, read_task, &job, read_tasks);
    ceilings->flops_per_s =
        TASK_FLOPS * best_tasks_per_s(pool, multiply_task, &job, cpus * MULTIPLY_TASKS_PER_CPU);
    return true;
}

bool ceilings_measure(const struct device_config *config, struct device_ceilings *ceilings,
                      struct error *error)
{
    const struct simd *simd = simd_find(config, error);
    if (!simd)
        return false;
    struct workspace workspace = {.allocator = config->allocator};
    struct pool *pool = pool_open(config->threads, machine_cpus(""), &workspace, error);
    bool measured = pool && probes_run(pool, simd, &workspace, ceilings, error);
    pool_close(pool);
    workspace_free(&workspace);
    return measured;
}
