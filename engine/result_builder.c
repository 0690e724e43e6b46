/* Appends each output to its choice's, and packs them all at the end. */
#include "engine/result_builder.h"

#include "actors/detokenizer/output.h"
#include "runtime/arena.h"
#include "runtime/host_buffer.h"

struct result {
    troupe_result shown;
    troupe_usage usage;
    troupe_allocator allocator;
    struct arena arena;
};

bool gathering_open(struct gathering *gathering, const troupe_allocator *allocator,
                    const troupe_request *asked, struct error *error)
{
    struct result *result = parcel_new(allocator, sizeof *result);
    if (!result)
        return error_no_memory(error);
    result->allocator = *allocator;
    result->arena.allocator = &result->allocator;
    gathering->result = result;
    gathering->choices = asked->choices ? asked->choices : 1;
    gathering->has_scores = asked->prompt_logprobs;
    gathering->outputs = arena_new(&result->arena, gathering->choices + 1, sizeof(struct output));
    if (!gathering->outputs)
        return error_no_memory(error);
    for (uint32_t i = 0; i <= gathering->choices; i++)
        gathering->outputs[i] =
            output_empty(allocator, i % gathering->choices, asked->top_logprobs);
    return true;
}

static void outputs_free(struct gathering *gathering)
{
    for (uint32_t i = 0; gathering->outputs && i <= gathering->choices; i++)
        output_free(&gathering->outputs[i]);
}

void gathering_close(struct gathering *gathering)
{
    outputs_free(gathering);
    troupe_result_release((troupe_result *)gathering->result);
    *gathering = (struct gathering){0};
}

bool gathering_add(struct gathering *gathering, const troupe_event *event, struct error *error)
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

static const troupe_output *output_keep(struct arena *arena, const struct output *output)
{
    void *block = arena_new(arena, output_packed_bytes(output), 1);
    return block ? output_pack(output, block) : NULL;
}

static bool result_complete(struct gathering *gathering, struct error *error)
{
    struct arena *arena = &gathering->result->arena;
    troupe_result *shown = &gathering->result->shown;
    const troupe_output **choices = arena_new(arena, gathering->choices, sizeof *choices);
    for (uint32_t i = 0; choices && i < gathering->choices; i++)
        choices[i] = output_keep(arena, &gathering->outputs[i]);
    if (gathering->has_scores)
        shown->prompt_scores = output_keep(arena, &gathering->outputs[gathering->choices]);
    if (!choices || !choices[0] || arena->failed)
        return error_no_memory(error);
    shown->text = choices[0]->text;
    shown->choices = choices;
    shown->choice_count = gathering->choices;
    shown->usage = &gathering->result->usage;
    return true;
}

troupe_result *gathering_finish(struct gathering *gathering, struct error *error)
{
    if (!result_complete(gathering, error)) {
        gathering_close(gathering);
        return NULL;
    }
    troupe_result *result = &gathering->result->shown;
    outputs_free(gathering);
    *gathering = (struct gathering){0};
    return result;
}

void troupe_result_release(troupe_result *result)
{
    if (!result)
        return;
    arena_free(&((struct result *)result)->arena);
    parcel_free(result);
}
