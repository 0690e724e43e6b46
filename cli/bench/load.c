/* The load generator of `bench`: one thread that submits requests as they fall due, and times their
 * events. Prompts, sampling and arrivals are seeded, so every run does the same work. */
#include "cli/bench/load.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/wait.h"
#include "cli/settings/request_defaults.h"

/* One request. */
struct stream {
    double start_s;
    double last_token_s;
    uint64_t tokens;
};

struct load {
    struct session *session;
    const struct workload *workload;
    struct measurement *measurement;
    uint32_t first_index;
    struct stream *streams;
    int32_t *prompt;
    uint32_t submitted;
    uint32_t prefilled;
    uint32_t finished;
    bool is_refused; /* the engine was busy; cleared by the next FINISHED */
    uint64_t arrival_random;
    double next_arrival_s;
    double counted_until_s;
    uint64_t counted_steps;
    uint64_t counted_experts;
    uint64_t earlier_tokens; /* tokens that the engine had made before this run */
    uint64_t late_tokens;    /* tokens that were made during a prefill, and are still unread */
};

/* SplitMix64. */
static uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* The first token is the request's index, so no two requests share a cached prefix. */
static void make_prompt(struct load *load, uint64_t index)
{
    uint32_t vocabulary = load->session->info->vocabulary;
    uint64_t random = index;
    for (uint32_t i = 0; i < load->workload->input_tokens; i++)
        load->prompt[i] = (int32_t)((i ? random_next(&random) : index) % vocabulary);
}

static bool may_submit(const struct load *load)
{
    uint32_t limit = load->workload->concurrency;
    return load->submitted < load->workload->requests && !load->is_refused &&
           (!limit || load->submitted - load->finished < limit);
}

static bool submit_next(struct load *load, struct failure *failure)
{
    const struct workload *workload = load->workload;
    uint64_t index = (uint64_t)load->first_index + load->submitted;
    make_prompt(load, index);
    /* An arrival is timed from when it was due, so that waiting for room counts as latency. */
    struct stream *stream = &load->streams[load->submitted];
    stream->start_s = workload->rate_per_s > 0 ? load->next_arrival_s : clock_now_s();
    troupe_request request = settings_request(load->session->settings);
    request.user_data = stream;
    request.prompt_tokens = load->prompt;
    request.prompt_token_count = workload->input_tokens;
    request.max_tokens = workload->output_tokens;
    request.ignore_eos = true;
    request.has_seed = true;
    request.seed += index;
    troupe_error *error;
    troupe_status status = troupe_submit(load->session->queue, &request, NULL, &error);
    load->is_refused = status == TROUPE_BUSY && load->submitted > load->finished;
    if (load->is_refused) {
        troupe_error_release(error);
        return true;
    }
    if (status != TROUPE_OK)
        return fail_with(failure, error);
    load->submitted++;
    if (workload->rate_per_s > 0) {
        double uniform = (double)(random_next(&load->arrival_random) >> 11) * 0x1p-53;
        load->next_arrival_s -= log1p(-uniform) / workload->rate_per_s;
    }
    return true;
}

static void digest_tokens(struct load *load, const struct stream *stream,
                          const troupe_output *output)
{
    uint64_t position = (uint64_t)(stream - load->streams) * load->workload->output_tokens;
    for (size_t i = 0; i < output->token_count; i++) {
        uint64_t key = (position + stream->tokens + i) << 32 | (uint32_t)output->tokens[i];
        load->measurement->output_digest += random_next(&key);
    }
}

struct attention token_attention(const troupe_info *info, uint64_t context)
{
    struct attention sum = {0};
    for (uint32_t layer = 0; layer < info->layers; layer++) {
        uint64_t attended = MIN(context, info->windows[layer]);
        sum.flops += (double)(attended * info->layer_attention_flops[layer]);
        sum.bytes += (double)(attended * info->layer_kv_bytes[layer]);
    }
    return sum;
}

void attention_add(struct attention *sum, struct attention part, double times)
{
    sum->flops += part.flops * times;
    sum->bytes += part.bytes * times;
}

/* Tokens that arrive in one event split the time since the previous event equally. */
static void count_tokens(struct load *load, struct stream *stream, size_t count, struct work *work)
{
    struct measurement *measurement = load->measurement;
    double now_s = clock_now_s();
    if (!stream->tokens) {
        double wait_s = now_s - stream->start_s;
        buffer_append(&measurement->first_token_s, &wait_s, sizeof wait_s);
        load->prefilled++;
    }
    double gap_s = (now_s - stream->last_token_s) / (double)count;
    for (size_t i = 0; i < count; i++) {
        if (stream->tokens)
            buffer_append(&measurement->between_tokens_s, &gap_s, sizeof gap_s);
        uint64_t context = load->workload->input_tokens + stream->tokens + i;
        attention_add(&work->attention, token_attention(load->session->info, context), 1);
    }
    work->output_tokens += count;
    stream->tokens += count;
    stream->last_token_s = now_s;
}

static bool handle_event(struct load *load, const troupe_event *event, struct work *work,
                         struct failure *failure)
{
    if (event->kind == TROUPE_EVENT_OUTPUT && event->output->token_count) {
        digest_tokens(load, event->user_data, event->output);
        count_tokens(load, event->user_data, event->output->token_count, work);
    }
    if (event->kind != TROUPE_EVENT_FINISHED)
        return true;
    if (event->error) {
        failure_copy(failure, event->error);
        return false;
    }
    load->measurement->prompt_tokens += event->usage->prompt_tokens;
    load->measurement->cached_tokens += event->usage->cached_tokens;
    load->finished++;
    load->is_refused = false;
    return true;
}

static void work_add(struct work *sum, const struct work *work)
{
    sum->duration_s += work->duration_s;
    sum->steps += work->steps;
    sum->experts_read += work->experts_read;
    sum->output_tokens += work->output_tokens;
    attention_add(&sum->attention, work->attention, 1);
}

/* Tokens that were made before a stretch of decoding began would inflate its rate. */
static void decode_add(struct load *load, struct work work)
{
    uint64_t late = MIN(load->late_tokens, work.output_tokens);
    if (late)
        attention_add(&work.attention, work.attention, -(double)late / (double)work.output_tokens);
    work.output_tokens -= late;
    load->late_tokens -= late;
    work_add(&load->measurement->decode, &work);
}

/* Sets the steps since the last call, and their experts. It reads again if a step ends
 * meanwhile. */
static void steps_count(struct load *load, struct work *work)
{
    const troupe_engine *engine = load->session->engine;
    uint64_t steps;
    uint64_t experts;
    do {
        steps = troupe_stat(engine, "steps");
        experts = troupe_stat(engine, "experts_read");
    } while (steps != troupe_stat(engine, "steps"));
    work->steps = steps - load->counted_steps;
    work->experts_read = experts - load->counted_experts;
    load->counted_steps = steps;
    load->counted_experts = experts;
}

/* Reads the ready events. Their tokens, and the time since the last call, are counted as prefill,
 * decode or idle. */
static bool handle_events(struct load *load, struct failure *failure)
{
    bool was_prefilling = load->prefilled < load->submitted;
    bool was_running = load->finished < load->submitted;
    struct work work = {0};
    troupe_event *event;
    troupe_status status;
    while ((status = troupe_next(load->session->queue, 0, &event)) == TROUPE_OK) {
        bool ok = handle_event(load, event, &work, failure);
        troupe_event_release(event);
        if (!ok)
            return false;
    }
    work.duration_s = clock_now_s() - load->counted_until_s;
    load->counted_until_s += work.duration_s;
    steps_count(load, &work);

    work_add(&load->measurement->whole, &work);
    if (was_prefilling) {
        work_add(&load->measurement->prefill, &work);
        uint64_t made = troupe_stat(load->session->engine, "output_tokens") - load->earlier_tokens;
        load->late_tokens = made - MIN(made, load->measurement->whole.output_tokens);
    } else if (was_running) {
        decode_add(load, work);
    }
    return status == TROUPE_TIMEOUT || fail(failure, status, "the engine has stopped");
}

static bool drive(struct load *load, struct failure *failure)
{
    steps_count(load, &(struct work){0});
    load->earlier_tokens = troupe_stat(load->session->engine, "output_tokens");
    load->counted_until_s = load->next_arrival_s = clock_now_s();
    while (load->finished < load->workload->requests) {
        while (may_submit(load) && load->next_arrival_s <= clock_now_s()) {
            if (!submit_next(load, failure))
                return false;
        }
        double timeout_s =
            may_submit(load) ? fmax(load->next_arrival_s - clock_now_s(), 0) : WAIT_FOREVER;
        struct pollfd events = {.fd = troupe_queue_fd(load->session->queue), .events = POLLIN};
        if (!wait_poll(&events, 1, timeout_s, failure) || !handle_events(load, failure))
            return false;
    }
    return true;
}

bool load_run(struct session *session, const struct workload *workload, uint32_t first_index,
              struct measurement *measurement, struct failure *failure)
{
    *measurement = (struct measurement){0};
    struct load load = {
        .session = session,
        .workload = workload,
        .measurement = measurement,
        .first_index = first_index,
        .streams = alloc_zeroed(workload->requests, sizeof *load.streams),
        .prompt = alloc_zeroed(workload->input_tokens, sizeof *load.prompt),
    };
    uint64_t earlier_drafts = troupe_stat(session->engine, "draft_tokens_accepted");
    bool ok = drive(&load, failure);
    measurement->accepted_drafts =
        troupe_stat(session->engine, "draft_tokens_accepted") - earlier_drafts;
    free(load.streams);
    free(load.prompt);
    return ok;
}

void measurement_free(struct measurement *measurement)
{
    buffer_free(&measurement->first_token_s);
    buffer_free(&measurement->between_tokens_s);
}
