/* Appends each output to its choice's, and packs them all at the end. */
#include "engine/result_builder.h"

#include "actors/detokenizer/output_buffer.h"
#include "runtime/arena.h"
#include "runtime/host_buffer.h"

struct result {
    troupe_result exposed;
    troupe_usage usage;
    troupe_allocator allocator;
    struct arena arena;
};

bool result_builder_open(struct result_builder *builder, const troupe_allocator *allocator,
                         const troupe_request *params, struct error *error)
{
    struct result *result = host_buffer_new(allocator, sizeof *result);
    if (!result)
        return error_no_memory(error);
    result->allocator = *allocator;
    result->arena.allocator = &result->allocator;
    builder->result = result;
    builder->choices = params->choices ? params->choices : 1;
    builder->has_scores = params->prompt_logprobs;
    builder->outputs =
        arena_new(&result->arena, builder->choices + 1, sizeof(struct output_buffer));
    if (!builder->outputs)
        return error_no_memory(error);
    for (uint32_t i = 0; i <= builder->choices; i++)
        builder->outputs[i] =
            output_buffer_empty(allocator, i % builder->choices, params->top_logprobs);
    return true;
}

static void outputs_free(struct result_builder *builder)
{
    for (uint32_t i = 0; builder->outputs && i <= builder->choices; i++)
        output_buffer_free(&builder->outputs[i]);
}

void result_builder_close(struct result_builder *builder)
{
    outputs_free(builder);
    troupe_result_release((troupe_result *)builder->result);
    *builder = (struct result_builder){0};
}

bool result_builder_add(struct result_builder *builder, const troupe_event *event,
                        struct error *error)
{
    struct result *result = builder->result;
    if (event->error) {
        error_format(error, event->error->status, event->error->field, "%s", event->error->message);
        return false;
    }
    if (event->usage)
        result->usage = *event->usage;
    if (event->prompt_tokens) {
        result->exposed.prompt_token_count = event->prompt_token_count;
        result->exposed.prompt_tokens = arena_copy(&result->arena, event->prompt_tokens,
                                                   event->prompt_token_count * sizeof(int32_t));
    }
    if (!event->output)
        return true;
    uint32_t i = event->kind == TROUPE_EVENT_OUTPUT ? event->output->choice : builder->choices;
    return output_buffer_append(&builder->outputs[i], event->output) || error_no_memory(error);
}

static const troupe_output *output_keep(struct arena *arena, const struct output_buffer *output)
{
    void *block = arena_new(arena, output_buffer_packed_bytes(output), 1);
    return block ? output_buffer_pack(output, block) : NULL;
}

static bool result_complete(struct result_builder *builder, struct error *error)
{
    struct arena *arena = &builder->result->arena;
    troupe_result *exposed = &builder->result->exposed;
    const troupe_output **choices = arena_new(arena, builder->choices, sizeof *choices);
    for (uint32_t i = 0; choices && i < builder->choices; i++)
        choices[i] = output_keep(arena, &builder->outputs[i]);
    if (builder->has_scores)
        exposed->prompt_scores = output_keep(arena, &builder->outputs[builder->choices]);
    if (!choices || !choices[0] || arena->failed)
        return error_no_memory(error);
    exposed->text = choices[0]->text;
    exposed->choices = choices;
    exposed->choice_count = builder->choices;
    exposed->usage = &builder->result->usage;
    return true;
}

troupe_result *result_builder_finish(struct result_builder *builder, struct error *error)
{
    if (!result_complete(builder, error)) {
        result_builder_close(builder);
        return NULL;
    }
    troupe_result *result = &builder->result->exposed;
    outputs_free(builder);
    *builder = (struct result_builder){0};
    return result;
}

void troupe_result_release(troupe_result *result)
{
    if (!result)
        return;
    arena_free(&((struct result *)result)->arena);
    host_buffer_free(result);
}
