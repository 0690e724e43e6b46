/* What only a GPU can get wrong: its errors, its manners, and the corners of its attention. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/script.h"
#include "tests/support/test_allocator.h"

TestSuite(gpu_device, .timeout = 300);

static const struct target tuned = {"0", "auto", DTYPE_BFLOAT16};
static const struct rig_options small = {.max_context = 64, .max_batch = 2, .step_tokens = 64};
static const struct toy_design plain = {
    "plain", 64, 4, 2, 64, 128, 256, DTYPE_BFLOAT16, .qkv_bias = true,
};

static void *current_context(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get_current)(void **) = (int (*)(void **))dlsym(driver, "cuCtxGetCurrent");
    void *context = &context;
    cr_assert(get_current(&context) == 0);
    return context;
}

Test(gpu_device, the_calling_thread_keeps_its_context)
{
    struct toy *toy = rig_toy(&tuned, &plain);
    struct rig rig;
    rig_open(&rig, &tuned, toy, small);
    cr_expect_null(current_context(), "after opening");
    rig_begin(&rig);
    rig_add_span(&rig, 0, 0, &(int32_t){0}, 1);
    rig_add_sample(&rig, 0);
    rig_run(&rig);
    cr_expect_null(current_context(), "after a step");
    rig_close(&rig);
    cr_expect_null(current_context(), "after closing");
    toy_free(toy);
}

Test(gpu_device, kernels_of_the_cpu_are_refused)
{
    struct target target = {"0", "avx2", DTYPE_BFLOAT16};
    struct toy *toy = rig_toy(&target, &plain);
    struct rig rig;
    struct error error;
    cr_assert(!rig_try_open(&rig, &target, toy, small, &error));
    cr_expect(error.status == TROUPE_INVALID && strstr(error.message, "\"portable\""), "%s",
              error.message);
    rig_close(&rig);
    toy_free(toy);
}

Test(gpu_device, a_pool_too_large_says_what_it_needs_and_what_is_free)
{
    struct toy *toy = rig_toy(&tuned, &plain);
    struct rig rig;
    rig_open(&rig, &tuned, toy, small);
    struct error error;
    struct device *device = rig.device->ops->open(&rig.config, &error);
    cr_assert(device, "%s", error.message);
    cr_assert(!device->ops->kv_allocate(device, UINT32_C(1) << 28, 0, &error));
    cr_expect(error.status == TROUPE_NO_MEMORY && strstr(error.message, "KV pool needs 4") &&
                  strstr(error.message, "is free"),
              "%s", error.message);
    device->ops->close(device);

    /* Another engine on the same thread and GPU sees nothing of that failure. */
    rig_begin(&rig);
    rig_add_span(&rig, 0, 0, &(int32_t){0}, 1);
    rig_add_sample(&rig, 0);
    cr_expect(rig_run(&rig)->token >= 0);
    rig_close(&rig);
    toy_free(toy);
}

Test(gpu_device, a_failed_host_allocation_is_an_error_and_leaks_nothing)
{
    struct toy *toy = rig_toy(&tuned, &plain);
    bool opened = false;
    for (size_t fail_at = 1; !opened; fail_at++) {
        struct test_allocator allocator;
        test_allocator_init(&allocator, fail_at);
        struct rig_options options = small;
        options.allocator = &allocator.allocator;
        struct rig rig;
        struct error error;
        opened = rig_try_open(&rig, &tuned, toy, options, &error);
        cr_assert(opened != test_allocator_has_failed(&allocator));
        cr_assert(opened || error.status == TROUPE_NO_MEMORY, "%s", error.message);
        rig_close(&rig);
        cr_assert(allocator.live == 0, "a leak after failing allocation %zu", fail_at);
    }
    toy_free(toy);
}

Test(gpu_device, nan_spares_the_earlier_tokens_of_its_chunk)
{
    enum {
        TOKENS = 20
    };
    struct toy *toy = rig_toy(&tuned, &plain);
    int32_t *tokens = toy_tokens(toy, TOKENS, 3);
    tokens[TOKENS - 2] = TOY_POISON;
    struct rig rig;
    rig_open(&rig, &tuned, toy, small);
    rig_begin(&rig);
    rig_add_span(&rig, 0, 0, tokens, TOKENS - 2);
    rig_add_sample(&rig, TOKENS - 3);
    rig_add_span(&rig, 1, 0, tokens, TOKENS);
    rig_add_sample(&rig, TOKENS - 3);
    rig_add_sample(&rig, TOKENS - 1);
    const struct plan_result *results = rig_run(&rig);
    cr_expect(results[0].token >= 0 && results_identical(&results[0], &results[1], 0));
    cr_expect(results[2].token == PLAN_TOKEN_NOT_FINITE);
    rig_close(&rig);
    free(tokens);
    toy_free(toy);
}

/* Alone, the last token's segments are spread over the GPU; in its chunk one block walks them. */
static void last_token_check(const struct toy_design *design, uint32_t length, uint32_t chunk)
{
    struct toy *toy = rig_toy(&tuned, design);
    int32_t *tokens = toy_tokens(toy, length, 5);
    struct rig rig;
    rig_open(&rig, &tuned, toy,
             (struct rig_options){.max_context = length, .max_batch = 1, .step_tokens = chunk});
    struct plan_result prefilled = {.token = PLAN_TOKEN_NOT_FINITE};
    for (uint32_t position = 0; position < length; position += chunk) {
        rig_begin(&rig);
        rig_add_span(&rig, 0, position, tokens + position, chunk);
        rig_add_sample(&rig, chunk - 1)->top_logprobs = TROUPE_MAX_TOP_LOGPROBS;
        prefilled = *rig_run(&rig);
    }
    rig_begin(&rig);
    rig_add_span(&rig, 0, length - 1, tokens + length - 1, 1);
    rig_add_sample(&rig, 0)->top_logprobs = TROUPE_MAX_TOP_LOGPROBS;
    const struct plan_result *decoded = rig_run(&rig);
    cr_expect(decoded->token >= 0 &&
                  results_identical(decoded, &prefilled, TROUPE_MAX_TOP_LOGPROBS),
              "%s: token %d at %.9g, but %d at %.9g in prefill", design->name, decoded->token,
              decoded->logprob, prefilled.token, prefilled.logprob);
    rig_close(&rig);
    free(tokens);
    toy_free(toy);
}

Test(gpu_device, decode_equals_prefill_at_the_longest_context)
{
    struct toy_design design = {"long", 64, 4, 2, 128, 64, 64, DTYPE_BFLOAT16, .qkv_bias = true};
    last_token_check(&design, 131072, 8192);
}

Test(gpu_device, decode_equals_prefill_when_one_token_fills_two_tiles)
{
    struct toy_design design = {"ratio 71",      64, 71, 1, 64, 64, 64, DTYPE_BFLOAT16,
                                .qkv_bias = true};
    last_token_check(&design, 150, 50);
}
