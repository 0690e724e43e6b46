/* What the CPU device promises beyond the contract of device.h. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "tests/kernels/designs.h"
#include "tests/kernels/sequences.h"
#include "tests/support/test_allocator.h"

TestSuite(cpu_device, .timeout = 300);

static const struct target cpu = {"cpu", "auto", DTYPE_BFLOAT16};
static const struct toy_design small = {
    "small", 16, 2, 1, 8, 20, 30, DTYPE_BFLOAT16, .cpu_length = 20, .qkv_bias = true,
};
static const struct harness_options roomy = {.max_context = 20, .max_batch = 2, .step_tokens = 20};
static const struct schedule in_chunks = {"chunks", 7, 2, 1};

static struct error open_error(const char *kernels, uint32_t threads)
{
    struct toy *toy = harness_toy(&cpu, &small);
    struct harness_options options = roomy;
    options.threads = threads;
    struct harness harness;
    struct error error;
    cr_assert_not(harness_try_open(&harness, &(struct target){"cpu", kernels, DTYPE_FLOAT32}, toy,
                                   options, &error));
    harness_close(&harness);
    toy_free(toy);
    return error;
}

Test(cpu_device, bad_options_are_refused_by_name)
{
    struct error error = open_error("sse9", 1);
    cr_expect_eq(error.status, TROUPE_INVALID);
    cr_expect_str_eq(error.field, "kernels");
    cr_expect(strstr(error.message, "sse9") && strstr(error.message, "avx2"), "%s", error.message);

    error = open_error("auto", UINT32_MAX);
    cr_expect_eq(error.status, TROUPE_INVALID);
    cr_expect_str_eq(error.field, "threads");
}

static bool ceilings_try(struct device_config config, struct device_ceilings *ceilings,
                         struct error *error)
{
    return target_backend(&cpu).ops->ceilings_measure(&config, ceilings, error);
}

Test(cpu_device, ceilings_refuse_what_open_refuses)
{
    struct device_config config = {.kernels = "sse9", .allocator = &allocator_system};
    struct device_ceilings ceilings;
    struct error error;
    cr_assert_not(ceilings_try(config, &ceilings, &error));
    cr_expect_str_eq(error.message, open_error("sse9", 0).message);

    config.kernels = "auto";
    config.threads = UINT32_MAX;
    cr_assert_not(ceilings_try(config, &ceilings, &error));
    cr_expect_str_eq(error.message, open_error("auto", UINT32_MAX).message);
}

Test(cpu_device, ceilings_use_the_hosts_allocator_which_may_fail)
{
    struct device_ceilings ceilings = {.read_bytes_per_s = NAN, .flops_per_s = NAN};
    for (size_t fail_at = 1;; fail_at++) {
        struct test_allocator test;
        test_allocator_init(&test, fail_at);
        struct device_config config = {.kernels = "auto", .allocator = &test.allocator};
        struct error error;
        bool measured = ceilings_try(config, &ceilings, &error);
        cr_assert_neq(measured, test_allocator_has_failed(&test), "allocation %zu", fail_at);
        cr_assert_eq(test.live, 0, "allocation %zu leaked", fail_at);
        if (measured) {
            cr_expect_gt(fail_at, 1);
            break;
        }
        cr_assert_eq(error.status, TROUPE_NO_MEMORY, "allocation %zu: %s", fail_at, error.message);
    }
    cr_expect(isfinite(ceilings.read_bytes_per_s) && ceilings.read_bytes_per_s > 0);
    cr_expect(isfinite(ceilings.flops_per_s) && ceilings.flops_per_s > 0);
}

/* Returns whether the allocation that was to fail ever came. */
static bool open_and_run(const struct toy *toy, struct sequences *sequences, size_t fail_at)
{
    struct test_allocator test;
    test_allocator_init(&test, fail_at);
    struct harness_options options = roomy;
    options.allocator = &test.allocator;
    struct harness harness;
    struct error error;
    bool opened = harness_try_open(&harness, &cpu, toy, options, &error);
    cr_assert_neq(opened, test_allocator_has_failed(&test), "allocation %zu", fail_at);
    if (opened) {
        size_t requests = test.requests;
        sequences_run(sequences, &harness, in_chunks);
        cr_expect_eq(test.requests, requests, "a step allocated");
    } else {
        cr_assert_eq(error.status, TROUPE_NO_MEMORY, "allocation %zu: %s", fail_at, error.message);
    }
    harness_close(&harness);
    cr_assert_eq(test.live, 0, "allocation %zu leaked", fail_at);
    return !opened;
}

Test(cpu_device, any_allocation_may_fail_and_steps_make_none)
{
    struct toy_design design = small;
    design.experts = (struct toy_experts){
        {3, 2, SCORING_SOFTMAX, .normalizes = true}, 12, .skips = {true, false}};
    for (design.weights = TOY_STORED; design.weights <= TOY_RANDOM; design.weights++) {
        struct toy *toy = harness_toy(&cpu, &design);
        struct sequences sequences = sequences_new(&cpu, toy, 2);
        size_t fail_at = 1;
        while (open_and_run(toy, &sequences, fail_at))
            fail_at++;
        cr_expect_gt(fail_at, 20);
        sequences_free(&sequences);
        toy_free(toy);
    }
}

Test(cpu_device, the_hosts_rounding_mode_changes_nothing)
{
    struct toy *toy = harness_toy(&cpu, &small);
    struct sequences nearest = sequences_new(&cpu, toy, 1);
    struct sequences upward = sequences_new(&cpu, toy, 1);
    open_and_run(toy, &nearest, 0);
    fesetround(FE_UPWARD);
    open_and_run(toy, &upward, 0);
    fesetround(FE_TONEAREST);
    for (uint32_t at = 0; at < nearest.lengths[0]; at++) {
        cr_expect(results_identical(&nearest.results[0][at], &upward.results[0][at],
                                    SEQUENCE_TOP_LOGPROBS));
    }
    sequences_free(&nearest);
    sequences_free(&upward);
    toy_free(toy);
}

/* Remembers the largest block, which it maps itself, so that its pages are known to be fresh. */
struct large_block {
    void *start;
    size_t size;
};

static void *large_reallocate(void *context, void *pointer, size_t size)
{
    struct large_block *large = context;
    if (size < (size_t)256 << 20)
        return realloc(pointer, size);
    large->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    large->size = size;
    return large->start == MAP_FAILED ? NULL : large->start;
}

static void large_release(void *context, void *pointer)
{
    struct large_block *large = context;
    if (pointer == large->start)
        munmap(pointer, large->size);
    else
        free(pointer);
}

static size_t resident_bytes(const struct large_block *large)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t pages = divide_up(large->size, page);
    unsigned char *resident = malloc(pages);
    cr_assert(resident && mincore(large->start, large->size, resident) == 0);
    size_t bytes = 0;
    for (size_t i = 0; i < pages; i++)
        bytes += (resident[i] & 1) * page;
    free(resident);
    return bytes;
}

Test(cpu_device, the_kv_pool_is_counted_but_costs_nothing_until_used)
{
    struct large_block pool = {0};
    troupe_allocator allocator = {large_reallocate, large_release, &pool};
    struct toy *toy = harness_toy(&cpu, &small);
    struct harness harness;
    harness_open(
        &harness, &cpu, toy,
        (struct harness_options){16384, 128, 20, .block_size = 256, .allocator = &allocator});
    struct sequences sequences = sequences_new(&cpu, toy, 2);
    sequences_run(&sequences, &harness, in_chunks);

    uint64_t kv_bytes =
        /* And the harness's unused block. */
        harness.device->info.kv_token_bytes * (16384 * 128 + 256);
    cr_assert(pool.size >= kv_bytes && pool.size < kv_bytes + 4096);
    cr_expect_lt(resident_bytes(&pool), kv_bytes / 16);
    struct device_memory memory = harness.device->ops->memory(harness.device);
    cr_expect_gt(memory.used_bytes, kv_bytes);
    cr_expect_leq(memory.free_bytes + kv_bytes, memory.total_bytes);
    sequences_free(&sequences);
    harness_close(&harness);
    toy_free(toy);
}

static void wait_until_computing(void)
{
    clock_t start = clock();
    while (clock() - start < CLOCKS_PER_SEC / 10)
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
}

Test(cpu_device, close_abandons_the_steps_in_flight)
{
    enum {
        TOKENS = 4096
    };
    struct toy_design design = toy_designs[3];
    design.heads = 1;
    design.experts = toy_expert_designs[0].experts; /* whose routes may be left half made */
    design.repeats = 20000;                         /* far more work than the test has time for */
    struct toy *toy = harness_toy(&cpu, &design);
    int32_t *tokens = toy_tokens(toy, TOKENS, 0);
    struct harness harness;
    struct error error;
    harness_open(&harness, &cpu, toy, (struct harness_options){TOKENS, 1, TOKENS, .threads = 3});
    for (int step = 0; step < DEVICE_STEPS_IN_FLIGHT; step++) {
        harness_begin(&harness);
        harness_add_span(&harness, 0, 0, tokens, TOKENS);
        harness_add_sample(&harness, TOKENS - 1);
        harness_launch(&harness);
    }
    wait_until_computing();
    cr_expect_eq(harness.device->ops->poll(harness.device, &error), DEVICE_RUNNING);
    harness_close(&harness);
    free(tokens);
    toy_free(toy);
}
