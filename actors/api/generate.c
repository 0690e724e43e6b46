/* The blocking, one-call form: a queue of its own, and its events joined into one result. */
#include "actors/api/engine.h"
#include "actors/api/sized.h"
#include "actors/output.h"
#include "actors/parcel.h"

struct result {
    troupe_result shown;
    troupe_usage usage;
    troupe_allocator allocator;
    struct arena arena;
};

struct gathering {
    struct result *result;
    struct output *outputs; /* one for each choice, and then the prompt's scores */
    uint32_t choices;
};

static bool gathering_open(struct gathering *gathering, const troupe_allocator *allocator,
                           const troupe_request *asked, struct error *error)
{
    struct result *result = parcel_new(allocator, sizeof *result);
    if (!result)
        return error_no_memory(error);
    result->allocator = *allocator;
    result->arena.allocator = &result->allocator;
    gathering->result = result;
    gathering->choices = asked->choices ? asked->choices : 1;
    gathering->outputs = arena_new(&result->arena, gathering->choices + 1, sizeof(struct output));
    if (!gathering->outputs)
        return error_no_memory(error);
    for (uint32_t i = 0; i <= gathering->choices; i++)
        gathering->outputs[i] =
            output_empty(allocator, i % gathering->choices, asked->top_logprobs);
    return true;
}

static void gathering_close(struct gathering *gathering)
{
    for (uint32_t i = 0; gathering->outputs && i <= gathering->choices; i++)
        output_free(&gathering->outputs[i]);
}

static bool event_gather(struct gathering *gathering, const troupe_event *event,
                         struct error *error)
{
    struct result *result = gathering->result;
    if (event->error) {
        error_format(error, event->error->status, event->error->field, "%s", event->error->message);
        return false;
    }
    if (event->usage)
        result->usage = *event->usage;
    if (event->prompt_tokens) {
        result->shown.prompt_token_count = event->prompt_token_count;
        result->shown.prompt_tokens = arena_copy(&result->arena, event->prompt_tokens,
                                                 event->prompt_token_count * sizeof(int32_t));
    }
    if (!event->output)
        return true;
    uint32_t i = event->kind == TROUPE_EVENT_OUTPUT ? event->output->choice : gathering->choices;
    return output_append(&gathering->outputs[i], event->output) || error_no_memory(error);
}

static bool events_gather(struct gathering *gathering, troupe_queue *queue, struct error *error)
{
    for (;;) {
        troupe_event *event;
        troupe_next(queue, -1, &event);
        bool is_last = event->kind == TROUPE_EVENT_FINISHED;
        bool gathered = event_gather(gathering, event, error);
        troupe_event_release(event);
        if (is_last || !gathered)
            return gathered;
    }
}

static const troupe_output *output_keep(struct arena *arena, const struct output *output)
{
    void *block = arena_new(arena, output_packed_bytes(output), 1);
    return block ? output_pack(output, block) : NULL;
}

static bool result_complete(struct gathering *gathering, bool has_scores, struct error *error)
{
    struct arena *arena = &gathering->result->arena;
    troupe_result *shown = &gathering->result->shown;
    const troupe_output **choices = arena_new(arena, gathering->choices, sizeof *choices);
    for (uint32_t i = 0; choices && i < gathering->choices; i++)
        choices[i] = output_keep(arena, &gathering->outputs[i]);
    if (has_scores)
        shown->prompt_scores = output_keep(arena, &gathering->outputs[gathering->choices]);
    if (!choices || !choices[0] || arena->failed)
        return error_no_memory(error);
    shown->text = choices[0]->text;
    shown->choices = choices;
    shown->choice_count = gathering->choices;
    shown->usage = &gathering->result->usage;
    return true;
}

static bool generate(troupe_engine *engine, const troupe_request *given, troupe_result **result,
                     struct error *error)
{
    troupe_request asked;
    if (!origin_check(engine->origin, error) || !sized_read_request(&asked, given, error))
        return false;
    troupe_queue *queue = queue_open(engine, 1, error);
    struct gathering gathering = {0};
    bool done = queue && queue_submit(queue, &asked, NULL, error) &&
                gathering_open(&gathering, &engine->allocator, &asked, error) &&
                events_gather(&gathering, queue, error) &&
                result_complete(&gathering, asked.prompt_logprobs, error);
    troupe_queue_close(queue);
    gathering_close(&gathering);
    if (done)
        *result = &gathering.result->shown;
    else
        troupe_result_release((troupe_result *)gathering.result);
    return done;
}

troupe_status troupe_generate(troupe_engine *engine, const troupe_request *request,
                              troupe_result **result, troupe_error **error)
{
    if (result)
        *result = NULL;
    if (!engine || !result)
        return outcome_report_null("engine or result", error);
    struct error cause;
    return outcome_report(generate(engine, request, result, &cause), &cause, &engine->allocator,
                          error);
}

void troupe_result_release(troupe_result *result)
{
    if (!result)
        return;
    arena_free(&((struct result *)result)->arena);
    parcel_free(result);
}
