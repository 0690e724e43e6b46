/* Runs the kernel set's probes on a thread pool of their own. Other work on the machine can only
 * slow a pass down, so a ceiling is the best of many short passes. On a busy machine no pass has
 * the CPUs to itself, so the rate over the threads' own CPU time counts too. */
#include "kernels/cpu/ceilings.h"

#include <fcntl.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/machine.h"
#include "kernels/cpu/thread_pool.h"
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

/* Every page that was never written maps to one page of zeros, which would stay in the cache. */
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

static double best_tasks_per_s(struct thread_pool *pool, thread_pool_task_fn *run,
                               const struct probe_job *job, uint32_t tasks)
{
    uint64_t best_ns = UINT64_MAX;
    for (uint64_t start_ns = clock_now_ns(), end_ns = start_ns + PROBE_NS; start_ns < end_ns;) {
        thread_pool_run(pool, run, job, tasks);
        uint64_t now_ns = clock_now_ns();
        best_ns = MIN(best_ns, now_ns - start_ns);
        start_ns = now_ns;
    }
    return (double)tasks * NS_PER_S / (double)MAX(best_ns, 1);
}

struct clocked_job {
    thread_pool_task_fn *run;
    const struct probe_job *job;
    _Atomic uint64_t *cpu_ns;
};

static uint64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
}

static void clocked_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct clocked_job *clocked = context;
    uint64_t start_ns = thread_cpu_ns();
    clocked->run(clocked->job, task, thread);
    *clocked->cpu_ns += thread_cpu_ns() - start_ns;
}

/* Reading the CPU clock is slow, so the passes that read it are separate from the others. */
static double most_tasks_per_s(struct thread_pool *pool, thread_pool_task_fn *run,
                               const struct probe_job *job, uint32_t tasks, uint32_t cpus)
{
    _Atomic uint64_t cpu_ns = 0;
    double done = 0;
    for (uint64_t end_ns = clock_now_ns() + PROBE_NS / 3; clock_now_ns() < end_ns; done += tasks)
        thread_pool_run(pool, clocked_task, &(struct clocked_job){run, job, &cpu_ns}, tasks);
    double clocked_per_s = cpu_ns ? done * cpus * NS_PER_S / (double)cpu_ns : 0;
    return fmax(clocked_per_s, best_tasks_per_s(pool, run, job, tasks));
}

struct cache_field {
    char text[2400]; /* enough for a mask of 8,192 CPUs */
};

/* Reads one field of one of the first CPU's caches. The text is empty if the system lacks the
 * field. */
static struct cache_field cache_field_read(uint32_t index, const char *name)
{
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%u/%s", index, name);
    struct cache_field field = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, field.text, sizeof field.text - 1);
        close(file);
    }
    return field;
}

/* The most cache that `cpus` threads can have between them, if they spread over the machine. */
static uint64_t cache_bytes(uint32_t cpus)
{
    uint64_t online = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t total = 0;
    for (uint32_t index = 0;; index++) {
        uint64_t size_kib = strtoull(cache_field_read(index, "size").text, NULL, 10);
        if (!size_kib)
            return total;
        struct cache_field mask = cache_field_read(index, "shared_cpu_map");
        uint64_t sharers = 0;
        for (char *word = mask.text; *word; word += *word != '\0')
            sharers += (uint64_t)__builtin_popcountl(strtoul(word, &word, 16));
        total += (size_kib << 10) * MIN(cpus, divide_up(online, MAX(sharers, 1)));
    }
}

static bool probes_run(struct thread_pool *pool, const struct simd *simd,
                       struct workspace *workspace, struct device_ceilings *ceilings,
                       struct error *error)
{
    uint32_t cpus = machine_cpus("");
    cpus = MIN(cpus, thread_pool_size(pool));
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
    thread_pool_run(pool, fill_task, &job, read_tasks);
    double reads_per_s = most_tasks_per_s(pool, read_task, &job, read_tasks, cpus);
    double multiplies_per_s =
        most_tasks_per_s(pool, multiply_task, &job, cpus * MULTIPLY_TASKS_PER_CPU, cpus);
    *ceilings = (struct device_ceilings){
        .read_bytes_per_s = TASK_BYTES * reads_per_s,
        .flops_per_s = TASK_FLOPS * multiplies_per_s,
        .cache_bytes = cache_bytes(cpus),
    };
    return true;
}

bool ceilings_measure(const struct device_config *config, struct device_ceilings *ceilings,
                      struct error *error)
{
    const struct simd *simd = simd_find(config, error);
    if (!simd)
        return false;
    struct workspace workspace = {.allocator = config->allocator};
    struct thread_pool *pool =
        thread_pool_open(config->threads, machine_cpus(""), &workspace, error);
    bool measured = pool && probes_run(pool, simd, &workspace, ceilings, error);
    thread_pool_close(pool);
    workspace_free(&workspace);
    return measured;
}
