/* The life of a request's state. One allocation holds the state and its sequences. */
#include "actors/scheduler/request_table.h"

#include "runtime/allocator.h"
#include "runtime/integer.h"

bool request_table_init(struct request_table *table, struct arena *arena,
                        const struct limits *limits)
{
    *table = (struct request_table){.allocator = arena->allocator, .limits = limits};
    table->requests = arena_new(arena, limits->max_queue, sizeof *table->requests);
    return table->requests && fair_node_table_init(&table->fair_nodes, arena, limits->max_queue);
}

/* With the prefix cache off, the prompt is still cached for the request's own later choices. */
static uint32_t max_cached_tokens(const struct limits *limits, const struct request *request)
{
    if (limits->prefix_cache)
        return UINT32_MAX;
    return request->params.choices > 1 ? (uint32_t)request_prompt_count(request) : 0;
}

static void sequences_init(struct request_state *state)
{
    int64_t delay_ns = request_delay_ns(state->request);
    for (uint32_t choice = 0; choice < state->choices; choice++) {
        state->sequences[choice] = (struct sequence){
            .parent = state,
            .choice = choice,
            .status = SEQUENCE_AWAITING_PROMPT,
            .entry = {.node.key.minor = state->table->sequences_added++,
                      .virtual_arrival_ns = (int64_t)state->request->arrival_ns + delay_ns,
                      .delay_ns = delay_ns},
            .length = state->prompt_count,
            .slot = SLOT_NONE,
        };
    }
}

struct request_state *request_table_add(struct request_table *table, struct request *request)
{
    const troupe_request *params = &request->params;
    struct request_state *state = allocator_new(
        table->allocator, 1, sizeof *state + params->choices * sizeof *state->sequences);
    if (!state)
        return NULL;
    uint32_t prompt_count = (uint32_t)request_prompt_count(request);
    uint32_t max_output = MIN(params->max_tokens, table->limits->device.max_context - prompt_count);
    *state = (struct request_state){
        .request = request,
        .table = table,
        .tenant = request->list->owner.tenant,
        .prompt_count = prompt_count,
        .max_length = prompt_count + max_output,
        .prompt_logprobs_planned = params->prompt_logprobs ? 0 : prompt_count - 1,
        .max_cached = max_cached_tokens(table->limits, request),
        .first_run_ns = CLOCK_NEVER,
        .first_token_ns = CLOCK_NEVER,
        .has_grammar = request->grammar != NULL,
        .choices = params->choices,
        .live_sequences = params->choices,
        .references = params->choices + 1,
    };
    sequences_init(state);
    if (!params->timeout_from_start) /* otherwise the timeout starts when the request first runs */
        request_state_start_timeout(state, request->list->opened_ns);
    table->requests[limits_request_index(table->limits, request->id)] = state;
    return state;
}

struct request_state *request_table_find(const struct request_table *table, troupe_id id)
{
    struct request_state *state = table->requests[limits_request_index(table->limits, id)];
    return state && state->request->id == id ? state : NULL;
}

void request_table_begin_finish(struct request_state *state)
{
    struct request_table *table = state->table;
    if (state->has_deadline)
        heap_remove(&table->deadlines, &state->deadline);
    state->next_finishing = table->finishing;
    table->finishing = state;
}

void request_table_remove(struct request_state *state)
{
    struct request_table *table = state->table;
    table->requests[limits_request_index(table->limits, state->request->id)] = NULL;
    state->request = NULL;
    request_state_unref(state);
}

void request_state_start_timeout(struct request_state *state, uint64_t from_ns)
{
    if (!state->request->params.timeout_ms || state->has_deadline)
        return;
    state->has_deadline = true;
    state->deadline.key.major = request_deadline_ns(state->request, from_ns);
    heap_insert(&state->table->deadlines, &state->deadline);
}

static double seconds_between(uint64_t start_ns, uint64_t end_ns)
{
    return (double)(end_ns - MIN(start_ns, end_ns)) / NS_PER_S;
}

troupe_timing request_state_timing(const struct request_state *state)
{
    uint64_t end_ns = state->table->now_ns;
    return (troupe_timing){
        .queue_s = seconds_between(state->request->arrival_ns, MIN(state->first_run_ns, end_ns)),
        .prefill_s = seconds_between(state->first_run_ns, MIN(state->first_token_ns, end_ns)),
        .decode_s = seconds_between(state->first_token_ns, end_ns),
    };
}

void request_state_unref(struct request_state *state)
{
    if (--state->references == 0)
        allocator_free(state->table->allocator, state);
}
