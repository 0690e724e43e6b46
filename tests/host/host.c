/* What the scenarios share: counters, requests, and ways to compare answers. */
#include "tests/host/host.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void host_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: it is not so that %s\n", file, line, condition);
    _exit(1);
}

void error_forbid(const troupe_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "%s: %s\n", troupe_status_name(error->status), error->message);
    _exit(1);
}

void pause_ms(uint32_t ms)
{
    struct timespec left = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0)
        continue;
}

uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* ---- The counters ---- */

struct block {
    const struct counters *owner;
    size_t size;
    alignas(max_align_t) char bytes[];
};

static struct block *block_take(struct counters *counters, void *pointer)
{
    struct block *block = (struct block *)((char *)pointer - offsetof(struct block, bytes));
    REQUIRE(block->owner == counters);
    counters->blocks--;
    counters->bytes -= block->size;
    return block;
}

static void *counters_reallocate(void *context, void *pointer, size_t size)
{
    struct counters *counters = context;
    REQUIRE(size > 0);
    struct block *block = pointer ? block_take(counters, pointer) : NULL;
    size_t old_size = block ? block->size : 0;
    block = realloc(block, sizeof *block + size);
    REQUIRE(block);
    if (size > old_size)
        memset(block->bytes + old_size, 0xFF, size - old_size);
    block->owner = counters;
    block->size = size;
    counters->calls++;
    counters->blocks++;
    counters->bytes += size;
    return block->bytes;
}

static void counters_release(void *context, void *pointer)
{
    struct counters *counters = context;
    REQUIRE(pointer);
    counters->calls++;
    free(block_take(counters, pointer));
}

static void counters_log(void *context, troupe_log_level level, const char *message)
{
    struct counters *counters = context;
    REQUIRE(level <= TROUPE_LOG_DEBUG && *message && message[strlen(message) - 1] != '\n');
    counters->calls++;
    counters->lines[level]++;
}

troupe_options counters_options(struct counters *counters, const char *model, const char *devices)
{
    *counters = (struct counters){.allocator = {counters_reallocate, counters_release, counters}};
    return (troupe_options){
        .size = sizeof(troupe_options),
        .model = model,
        .devices = devices,
        .kv_blocks = 40, /* too few for two long requests */
        .max_batch = 4,
        .step_tokens = 32,
        .max_queue = 16,
        .threads = 2,
        .log = counters_log,
        .callback_context = counters,
        .allocator = &counters->allocator,
    };
}

troupe_engine *engine_open(const troupe_options *options)
{
    troupe_engine *engine;
    troupe_error *error;
    troupe_open(options, &engine, &error);
    error_forbid(error);
    return engine;
}

/* ---- Requests ---- */

troupe_request short_request(void)
{
    static const troupe_message greeting = {"user", "Hi"};
    static const int32_t last_token = 330;
    return (troupe_request){
        .size = sizeof(troupe_request),
        .messages = &greeting,
        .message_count = 1,
        .template_kwargs_json = "{\"x\": 0.1}",
        .json_schema = "{\"enum\": [[0.25], [1.5], [2.7]]}",
        .stop_tokens = &last_token,
        .stop_token_count = 1,
        .max_tokens = 6,
        .temperature = 0.8F,
        .top_p = 0.9F,
        .has_seed = true,
    };
}

troupe_request medium_request(void)
{
    return (troupe_request){.size = sizeof(troupe_request),
                            .prompt = "Once",
                            .max_tokens = 40,
                            .temperature = 1,
                            .has_seed = true};
}

troupe_request long_request(void)
{
    troupe_request request = medium_request();
    request.max_tokens = 0;
    request.choices = TROUPE_MAX_CHOICES;
    return request;
}

static void digest_add(uint64_t *digest, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *digest = *digest * 1000003 + ((const uint8_t *)bytes)[i] + 1;
}

static void digest_add_output(uint64_t *digest, const troupe_output *output)
{
    for (size_t i = 0; i < output->token_count; i++) {
        digest_add(digest, &output->tokens[i], sizeof *output->tokens);
        digest_add(digest, &output->logprobs[i], sizeof *output->logprobs);
    }
}

uint64_t answer_digest(troupe_engine *engine, troupe_request request)
{
    troupe_result *result;
    troupe_error *error;
    troupe_generate(engine, &request, &result, &error);
    error_forbid(error);
    REQUIRE(result->choices[0]->token_count > 0);
    uint64_t digest = 0;
    digest_add(&digest, result->prompt_tokens, result->prompt_token_count * sizeof(int32_t));
    digest_add_output(&digest, result->choices[0]);
    troupe_result_release(result);
    return digest;
}

uint64_t stream_digest(troupe_queue *queue)
{
    uint64_t digest = 0;
    for (bool has_finished = false; !has_finished;) {
        troupe_event *event;
        REQUIRE(troupe_next(queue, -1, &event) == TROUPE_OK);
        error_forbid(event->error);
        digest_add(&digest, event->prompt_tokens, event->prompt_token_count * sizeof(int32_t));
        if (event->output)
            digest_add_output(&digest, event->output);
        has_finished = event->kind == TROUPE_EVENT_FINISHED;
        troupe_event_release(event);
    }
    return digest;
}

troupe_queue *work_start(troupe_engine *engine, troupe_request request, size_t count,
                         troupe_id *ids)
{
    uint64_t steps = troupe_stat(engine, "steps");
    troupe_queue *queue;
    REQUIRE(troupe_queue_open(engine, &queue, NULL) == TROUPE_OK);
    for (size_t i = 0; i < count; i++)
        REQUIRE(troupe_submit(queue, &request, ids ? &ids[i] : NULL, NULL) == TROUPE_OK);
    while (troupe_stat(engine, "steps") == steps)
        pause_ms(0);
    return queue;
}
