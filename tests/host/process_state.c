/* Scenarios of a host that sets process-wide state, which the library must neither depend on nor
 * change. */
#include <fenv.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "tests/host/host.h"

/* Of a new engine, with the prompt as the calling thread renders it. */
static uint64_t engine_digest(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_engine *engine = engine_open(&options);
    troupe_request request = short_request();
    troupe_prompt *prompt;
    REQUIRE(troupe_tokenize(troupe_engine_tokenizer(engine), &request, &prompt, NULL) == TROUPE_OK);
    REQUIRE(strcmp(prompt->text, "Hi 0.30000000000000004 0.10 [0.1]") == 0);
    troupe_prompt_release(prompt);
    uint64_t digest = answer_digest(engine, request);
    troupe_close(engine);
    return digest;
}

struct witness {
    struct counters counters;
    pthread_t caller;
    int progress_count;
};

static bool progress_note(void *context, const char *phase, uint64_t done, uint64_t total)
{
    struct witness *witness = context;
    REQUIRE(pthread_equal(pthread_self(), witness->caller) && *phase && done <= total);
    witness->progress_count++;
    return true;
}

/* All that the library gives out comes from the host's allocator, and may outlive the engine. */
void callbacks(const struct scenario *scenario)
{
    struct witness witness = {.caller = pthread_self()};
    struct counters *counters = &witness.counters;
    troupe_options options = counters_options(counters, scenario->model, scenario->devices);
    options.progress = progress_note;
    troupe_allocator lent = counters->allocator;
    options.allocator = &lent;
    troupe_engine *engine = engine_open(&options);
    lent = (troupe_allocator){0};
    options.allocator = &counters->allocator;
    const troupe_info *info = troupe_engine_info(engine);
    REQUIRE(witness.progress_count > 0 && counters->lines[TROUPE_LOG_INFO] > 0);
    REQUIRE(scenario->on_gpu ||
            counters->bytes > info->kv_token_bytes * info->block_size * info->kv_blocks);

    troupe_request request = short_request();
    troupe_result *result;
    troupe_prompt *prompt;
    troupe_report *report;
    troupe_error *error;
    REQUIRE(troupe_generate(engine, &request, &result, NULL) == TROUPE_OK);
    REQUIRE(troupe_tokenize(troupe_engine_tokenizer(engine), &request, &prompt, NULL) == TROUPE_OK);
    REQUIRE(troupe_check(&options, &report, NULL) == TROUPE_OK);
    troupe_stop(engine, 0);
    REQUIRE(troupe_health(engine, &error) == TROUPE_STOPPED);
    troupe_close(engine);

    REQUIRE(result->text[0] == '[' && report->finding_count > 0);
    troupe_result_release(result);
    troupe_report_release(report);
    REQUIRE(counters->blocks == 2 && prompt->token_count > 0 && error->status == TROUPE_STOPPED);
    troupe_prompt_release(prompt);
    troupe_error_release(error);
    REQUIRE(counters->blocks == 0);
}

static void open_fails(troupe_options options, troupe_status status, const char *words)
{
    troupe_engine *engine;
    troupe_error *error;
    REQUIRE(troupe_open(&options, &engine, &error) == status && !engine);
    if (!strstr(error->message, words))
        error_forbid(error);
    troupe_error_release(error);
}

static void request_fails(troupe_engine *engine, troupe_request request, const char *words)
{
    troupe_result *result;
    troupe_error *error;
    REQUIRE(troupe_generate(engine, &request, &result, &error) != TROUPE_OK && !result);
    if (!strstr(error->message, words))
        error_forbid(error);
    troupe_error_release(error);
}

/* With no log to write to, the library has most to say. */
void failures(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options sound = counters_options(&counters, scenario->model, scenario->devices);
    sound.log = NULL;
    troupe_options options = sound;
    options.model = "/";
    open_fails(options, TROUPE_NOT_FOUND, "config.json");
    options = sound;
    options.trace_path = "/proc/self/none/trace";
    open_fails(options, TROUPE_NOT_FOUND, "No such file or directory");
    options = sound;
    options.kv_blocks = 1 << 30;
    open_fails(options, TROUPE_NO_MEMORY, "KV");

    options = sound;
    options.trace_path = "/dev/full";
    troupe_engine *engine = engine_open(&options);
    troupe_request request = short_request();
    request.repetition_penalty = -1;
    request_fails(engine, request, "must be from 0.0");
    request = short_request();
    request.json_schema = "{\"const\": 1,5}";
    request_fails(engine, request, "not valid JSON");
    request = short_request();
    request.template_kwargs_json = "{\"x\": []}";
    request_fails(engine, request, "template");
    troupe_close(engine);
    REQUIRE(counters.blocks == 0);
}

static bool writes_a_point(void)
{
    char text[16];
    snprintf(text, sizeof text, "%.1f", 0.5);
    return strcmp(text, "0.5") == 0;
}

/* First for the whole process, then for this thread alone. */
void foreign_locale(const struct scenario *scenario)
{
    uint64_t digest = engine_digest(scenario);
    bool locales_all_is_installed = setlocale(LC_ALL, scenario->argument);
    REQUIRE(locales_all_is_installed && !writes_a_point());
    REQUIRE(engine_digest(scenario) == digest);
    failures(scenario);
    REQUIRE(strcmp(setlocale(LC_ALL, NULL), scenario->argument) == 0 && !writes_a_point());

    locale_t own = duplocale(LC_GLOBAL_LOCALE);
    REQUIRE(own && uselocale(own) == LC_GLOBAL_LOCALE && setlocale(LC_ALL, "C"));
    REQUIRE(engine_digest(scenario) == digest);
    failures(scenario);
    REQUIRE(!writes_a_point() && uselocale(LC_GLOBAL_LOCALE) == own);
    freelocale(own);
}

/* Comparing a NaN springs a trap, and a flushed top_p would be 0, which turns it off. */
static void odd_numbers_submit(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_engine *engine = engine_open(&options);
    troupe_request request = medium_request();
    request.temperature = NAN;
    request_fails(engine, request, "temperature");
    request.temperature = 2;
    request.top_p = FLT_MIN;
    uint64_t likeliest = answer_digest(engine, request);
    request.top_p = FLT_TRUE_MIN;
    REQUIRE(answer_digest(engine, request) == likeliest);
    troupe_close(engine);
}

static void *leader_run(void *options)
{
    troupe_close(engine_open(options));
    return NULL;
}

/* A worker is refused unless it computes the model's constants as its leader does. */
static void worker_join(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, "cpu");
    troupe_options leader_options = options;
    options.leader = leader_options.listen = scenario->argument;
    leader_options.tensor_parallel = 2;
    pthread_t leader;
    REQUIRE(pthread_create(&leader, NULL, leader_run, &leader_options) == 0);
    troupe_error *error;
    troupe_worker_run(&options, &error);
    error_forbid(error);
    pthread_join(leader, NULL);
}

/* The argument is a free address. */
void float_modes(const struct scenario *scenario)
{
    uint64_t digest = engine_digest(scenario);
    fesetround(FE_DOWNWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
    int traps = fegetexcept();
    REQUIRE(engine_digest(scenario) == digest);
    odd_numbers_submit(scenario);
    worker_join(scenario);
    REQUIRE(fegetround() == FE_DOWNWARD && fegetexcept() == traps);
}

static uint64_t cpu_us(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

/* However busy the machine, a thread that spins or polls never leaves a quiet spell. */
void idleness(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_engine *engine = engine_open(&options);
    answer_digest(engine, short_request());
    bool is_quiet = false;
    for (int tries = 0; tries < 100 && !is_quiet; tries++) {
        uint64_t before_us = cpu_us();
        pause_ms(100);
        is_quiet = cpu_us() - before_us < 500;
    }
    REQUIRE(is_quiet);
    troupe_close(engine);
}
