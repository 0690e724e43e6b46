/* Fails the Nth allocation, for every N. */
#include <dirent.h>
#include <errno.h>
#include <sys/wait.h>

#include "tests/actors/fixture.h"

ENGINE_SUITE(allocation);

static const char *const stop = "never";

/* It takes every path that allocates: a template, choices, scores, and preemption. */
static const troupe_request usual = {
    .size = sizeof usual,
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

static size_t descriptors_count(void)
{
    DIR *folder = opendir("/proc/self/fd");
    cr_assert_not_null(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static bool has_child(void)
{
    return waitpid(-1, NULL, WNOHANG) >= 0 || errno != ECHILD;
}

/* Returns how many of the failures cost a rank, which was started again. */
static size_t allocations_fail_in_turn(const char *devices, troupe_request request,
                                       const char *template)
{
    troupe_options options = fixture_options((troupe_options){.kv_blocks = 20,
                                                              .chat_template = template,
                                                              .block_size = 4,
                                                              .max_batch = 2,
                                                              .max_queue = 2,
                                                              .speculate = 2,
                                                              .swap_bytes = 1 << 16,
                                                              .threads = 2,
                                                              .trace_path = "/dev/null"});
    options.devices = devices;
    cr_assert_eq(troupe_open(&options, &fixture.engine, NULL), TROUPE_OK);
    const troupe_result *expected = generate(request);
    cr_assert_eq(expected->choices[0]->tool_call_count, request.tool_name != NULL);
    troupe_close(fixture.engine);
    fixture.engine = NULL;
    size_t descriptors = descriptors_count();

    size_t errors = 0;
    size_t restarts = 0;
    struct test_allocator failing;
    options.allocator = &failing.allocator;
    for (size_t n = 1; n == 1 || test_allocator_has_failed(&failing); n++) {
        test_allocator_init(&failing, n);
        troupe_engine *engine;
        troupe_result *result = NULL;
        troupe_error *error;
        if (troupe_open(&options, &engine, &error) == TROUPE_OK)
            troupe_generate(engine, &request, &result, &error);
        restarts += troupe_stat(engine, "group_restarts");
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
        cr_assert_eq(descriptors_count(), descriptors, "allocation %zu leaked a descriptor", n);
        cr_assert_not(has_child(), "allocation %zu left a process", n);
    }
    cr_assert_gt(errors, 50);
    cr_log_info("%zu failed allocations gave an error, and %zu a restart", errors, restarts);
    return restarts;
}

Test(allocation, any_failure_through_open_a_request_and_close_is_an_error_or_harmless)
{
    allocations_fail_in_turn("cpu", usual, NULL);
}

/* A link's buffers grow with the first large step, and failing that loses the rank. */
Test(allocation, any_failure_in_a_leader_of_two_children_is_an_error_or_harmless)
{
    cr_assert_gt(allocations_fail_in_turn("cpu,cpu", usual, NULL), 0);
}

Test(allocation, any_failure_in_a_forced_tool_call_is_an_error_or_harmless)
{
    troupe_request request = usual;
    request.tools_json = "[{\"name\": \"f\", \"parameters\": "
                         "{\"required\": [\"a\", \"b\"], \"additionalProperties\": false, "
                         "\"properties\": {\"a\": {\"pattern\": \"^[x-z]$\"}, "
                         "\"b\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 9}}}}]";
    request.tool_name = "f";
    request.max_tokens = 0;
    request.ignore_eos = false;
    static const troupe_logit_bias no_space[] = {{' ', -100}, {'\n', -100}};
    request.logit_biases = no_space;
    request.logit_bias_count = 2;
    allocations_fail_in_turn(
        "cpu", request,
        "{{ tools[0].name if tools }}{% for m in messages %}{{ m.content }}"
        "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
        "{% endfor %}");
}
