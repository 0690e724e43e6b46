/* Fails the Nth allocation, for every N. */
#include "tests/actors/fixture.h"

ENGINE_SUITE(allocation);

static const char *const stop = "never";

/* It takes every path that allocates: a template, choices, scores, and preemption. */
static const troupe_request request = {
    .size = sizeof request,
    .messages = &(const troupe_message){"user", "Hello"},
    .message_count = 1,
    .max_tokens = 24,
    .ignore_eos = true,
    .stop = &stop,
    .stop_count = 1,
    .choices = 2,
    .temperature = 1,
    .has_seed = true,
    .top_logprobs = 2,
    .prompt_logprobs = true,
};

Test(allocation, any_failure_through_open_a_request_and_close_is_an_error_or_harmless)
{
    troupe_options options = fixture_options((troupe_options){.kv_blocks = 20,
                                                              .block_size = 4,
                                                              .max_batch = 2,
                                                              .max_queue = 2,
                                                              .swap_bytes = 1 << 16,
                                                              .threads = 2,
                                                              .trace_path = "/dev/null"});
    fixture_open(options);
    const troupe_result *expected = generate(request);

    size_t errors = 0;
    struct test_allocator failing;
    options.allocator = &failing.allocator;
    for (size_t n = 1; n == 1 || test_allocator_has_failed(&failing); n++) {
        test_allocator_init(&failing, n);
        troupe_engine *engine;
        troupe_result *result = NULL;
        troupe_error *error;
        if (troupe_open(&options, &engine, &error) == TROUPE_OK)
            troupe_generate(engine, &request, &result, &error);
        troupe_close(engine);

        if (result)
            cr_assert(outputs_equal(result->choices[0], expected->choices[0]) &&
                          outputs_equal(result->choices[1], expected->choices[1]) &&
                          outputs_equal(result->prompt_scores, expected->prompt_scores),
                      "allocation %zu", n);
        else
            cr_assert_eq(error->status, TROUPE_NO_MEMORY, "allocation %zu: %s", n, error->message);
        errors += !result;
        troupe_result_release(result);
        troupe_error_release(error);
        cr_assert_eq(failing.live, 0, "allocation %zu leaked", n);
    }
    cr_assert_gt(errors, 50);
    cr_log_info("%zu failed allocations gave an error", errors);
}
