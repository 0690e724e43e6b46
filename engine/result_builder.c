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

bool result_builder_open(struct result_builder *result_builder, const troupe_allocator *allocator,
                         const troupe_request *asked, struct error *error)
{
    struct result *result = host_buffer_new(allocator, sizeof *result);
    if (!result)
        return error_no_memory(error);
    result->allocator = *allocator;
    result->arena.allocator = &result->allocator;
    result_builder->result = result;
    result_builder->choices = asked->choices ? asked->choices : 1;
    result_builder->has_scores = asked->prompt_logprobs;
    result_builder->outputs =
        arena_new(&result->arena, result_builder->choices + 1, sizeof(struct output));
    if (!result_builder->outputs)
        return error_no_memory(error);
    for (uint32_t i = 0; i <= result_builder->choices; i++)
        result_builder->outputs[i] =
            output_empty(allocator, i % result_builder->choices, asked->top_logprobs);
    return true;
}

static void outputs_free(struct result_builder *result_builder)
{
    for (uint32_t i = 0; result_builder->outputs && i <= result_builder->choices; i++)
        output_free(&result_builder->outputs[i]);
}

void result_builder_close(struct result_builder *result_builder)
{
    outputs_free(result_builder);
    troupe_result_release((troupe_result *)result_builder->result);
    *result_builder = (struct result_builder){0};
}

bool result_builder_add(struct result_builder *result_builder, const troupe_event *event,
                        struct error *error)
{
    struct result *result = result_builder->result;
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
    uint32_t i =
        event->kind == TROUPE_EVENT_OUTPUT ? event->output->choice : result_builder->choices;
    return output_append(&result_builder->outputs[i], event->output) || error_no_memory(error);
}

static const troupe_output *output_keep(struct arena *arena, const struct output *output)
{
    void *block = arena_new(arena, output_packed_bytes(output), 1);
    return block ? output_pack(output, block) : NULL;
}

static bool result_complete(struct result_builder *result_builder, struct error *error)
{
    struct arena *arena = &result_builder->result->arena;
    troupe_result *shown = &result_builder->result->shown;
    const troupe_output **choices = arena_new(arena, result_builder->choices, sizeof *choices);
    for (uint32_t i = 0; choices && i < result_builder->choices; i++)
        choices[i] = output_keep(arena, &result_builder->outputs[i]);
    if (result_builder->has_scores)
        shown->prompt_scores =
            output_keep(arena, &result_builder->outputs[result_builder->choices]);
    if (!choices || !choices[0] || arena->failed)
        return error_no_memory(error);
    shown->text = choices[0]->text;
    shown->choices = choices;
    shown->choice_count = result_builder->choices;
    shown->usage = &result_builder->result->usage;
    return true;
}

troupe_result *result_builder_finish(struct result_builder *result_builder, struct error *error)
{
    if (!result_complete(result_builder, error)) {
        result_builder_close(result_builder);
        return NULL;
    }
    troupe_result *result = &result_builder->result->shown;
    outputs_free(result_builder);
    *result_builder = (struct result_builder){0};
    return result;
}

void troupe_result_release(troupe_result *result)
{
    if (!result)
        return;
    arena_free(&((struct result *)result)->arena);
    host_buffer_free(result);
}
