/* Turns a host's list of stages into stages, connections and rings, or reports what is wrong with
 * it. */
#include "pipeline/topology.h"

#include <stdio.h>
#include <string.h>

#include "engine/sized.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    COUNT_DEFAULT = 16,
    COUNT_MAX = 1 << 16,
};

static bool count_resolve(uint32_t *count, const char *field, struct error *error)
{
    if (*count > COUNT_MAX)
        return error_invalid(error, field, "%s is %u; the limit is %d", field, *count, COUNT_MAX);
    *count = *count ? *count : COUNT_DEFAULT;
    return true;
}

static bool name_check(troupe_pipeline *pipeline, const char *name, struct error *error)
{
    size_t size = name ? strlen(name) : 0;
    if (size == 0 || size > TROUPE_MAX_STAGE_NAME_BYTES || strspn(name, NAME_LETTERS) != size)
        return error_invalid(error, "name",
                             "give it a name of 1 to %d ASCII letters, digits, '_' and '-'",
                             TROUPE_MAX_STAGE_NAME_BYTES);
    if (strcmp(name, INPUT_NAME) == 0 || strcmp(name, OUTPUT_NAME) == 0)
        return error_invalid(error, "name", "\"%s\" names an end of the pipeline. Choose another",
                             name);
    if (pipeline_find_stage(pipeline, name, size))
        return error_invalid(error, "name", "an earlier stage is also named \"%s\"", name);
    return true;
}

static bool engines_check(const troupe_stage_options *options, struct error *error)
{
    if (options->engine_count > TROUPE_MAX_STAGE_ENGINES)
        return error_invalid(error, "engine_count", "it has %zu engines; the limit is %d",
                             options->engine_count, TROUPE_MAX_STAGE_ENGINES);
    for (size_t i = 0; i < options->engine_count; i++) {
        if (!options->engines || !options->engines[i])
            return error_invalid(error, "engines", "engine %zu is NULL", i);
    }
    if (options->engine_count > 0 && !options->on_result)
        return error_invalid(error, "on_result", "it has an engine, so it needs on_result");
    return true;
}

static bool stage_append(troupe_pipeline *pipeline, const troupe_stage_options *given,
                         struct error *error)
{
    troupe_stage *stage = &pipeline->stages[pipeline->stage_count];
    troupe_stage_options *options = &stage->options;
    if (!sized_read_stage_options(options, given, error) ||
        !name_check(pipeline, options->name, error) || !engines_check(options, error) ||
        !count_resolve(&options->capacity, "capacity", error) ||
        !count_resolve(&options->max_requests, "max_requests", error))
        return false;
    if (!options->on_item)
        return error_invalid(error, "on_item", "it needs on_item");
    options->name = arena_copy(&pipeline->arena, options->name, strlen(options->name));
    if (!options->name)
        return error_no_memory(error);
    stage->pipeline = pipeline;
    stage->event_fd = -1;
    pipeline->stage_count++;
    return true;
}

static bool stages_read(troupe_pipeline *pipeline, const troupe_pipeline_options *options,
                        struct error *error)
{
    if (!options->stages || options->stage_count == 0 || options->stage_count > TROUPE_MAX_STAGES)
        return error_invalid(error, "stages", "a pipeline needs from 1 to %d stages",
                             TROUPE_MAX_STAGES);
    pipeline->stages = arena_new(&pipeline->arena, options->stage_count, sizeof(troupe_stage));
    if (!pipeline->stages)
        return error_no_memory(error);
    /* A binding may pad each element with zeros, so the size field gives the stride. */
    size_t stride = options->stages->size;
    for (size_t i = 0; i < options->stage_count; i++) {
        const troupe_stage_options *given = (const void *)((char *)options->stages + i * stride);
        bool is_sized =
            given->size == stride ||
            error_invalid(error, "size", "set the size field to sizeof(troupe_stage_options)");
        if (!is_sized || !stage_append(pipeline, given, error))
            return error_wrap(error, "stage %zu", i);
    }
    return true;
}

/* `receiver` is NULL for the output. */
static void connection_init(struct connection *connection, const char *from,
                            struct doorbell *sender_doorbell, troupe_stage *receiver)
{
    connection->sender_doorbell = sender_doorbell;
    connection->receiver = receiver;
    if (receiver) {
        connection->ring = &receiver->ring;
        connection->receiver_doorbell = &receiver->runner.doorbell;
        connection->capacity = receiver->options.capacity;
    }
    snprintf(connection->name, sizeof connection->name, "%s > %s", from,
             connection_target(connection));
}

static bool connection_add(troupe_stage *stage, const char *name, size_t size,
                           uint32_t output_capacity, struct error *error)
{
    troupe_stage *receiver = pipeline_find_stage(stage->pipeline, name, size);
    if (!receiver && !name_is(OUTPUT_NAME, name, size))
        return error_invalid(error, "to", "it sends to \"%.*s\", but no stage has that name",
                             (int)size, name);
    if (receiver && receiver <= stage)
        return error_invalid(error, "to",
                             "it sends to \"%s\", which does not come after it, and a cycle of "
                             "full rings would never move. Reorder the stages, or loop inside one "
                             "by submitting from on_result",
                             receiver->options.name);
    for (uint32_t i = 0; i < stage->connection_count; i++) {
        if (stage->connections[i].receiver == receiver)
            return error_invalid(error, "to", "it names \"%.*s\" twice", (int)size, name);
    }
    struct connection *connection = &stage->connections[stage->connection_count++];
    connection_init(connection, stage->options.name, &stage->runner.doorbell, receiver);
    if (receiver) {
        receiver->senders++;
    } else {
        connection->output = &stage->pipeline->output;
        connection->capacity = output_capacity;
    }
    return true;
}

static bool connections_add(troupe_stage *stage, uint32_t output_capacity, struct error *error)
{
    troupe_pipeline *pipeline = stage->pipeline;
    size_t later = (size_t)(pipeline->stages + pipeline->stage_count - stage - 1);
    stage->connections = arena_new(&pipeline->arena, later + 1, sizeof *stage->connections);
    if (!stage->connections)
        return error_no_memory(error);
    const char *to = stage->options.to;
    if (!to)
        to = later > 0 ? stage[1].options.name : OUTPUT_NAME;
    for (to += strspn(to, ", "); *to; to += strspn(to, ", ")) {
        size_t size = strcspn(to, ", ");
        if (!connection_add(stage, to, size, output_capacity, error))
            return false;
        to += size;
    }
    return true;
}

/* Any stage of the pipeline counts: two stages that closed each other's engines would deadlock. */
static bool stage_is_calling(const void *pipeline)
{
    return pipeline_calling_stage(pipeline) != NULL;
}

/* A stage's senders all come before it, so `senders` is complete by now. */
static bool stage_allocate(troupe_stage *stage, struct error *error)
{
    troupe_pipeline *pipeline = stage->pipeline;
    const troupe_stage_options *options = &stage->options;
    connection_init(&stage->from_host, INPUT_NAME, &pipeline->sender_doorbell, stage);
    if (!pointer_ring_init(&stage->ring, &pipeline->arena,
                           (stage->senders + 1) * options->capacity))
        return error_no_memory(error);
    struct stage_hooks hooks = {&stage->runner.doorbell, stage_is_calling, pipeline};
    return pending_requests_open(&stage->pending_requests, options, &pipeline->allocator, hooks,
                                 error);
}

bool topology_build(troupe_pipeline *pipeline, const troupe_pipeline_options *options,
                    struct error *error)
{
    uint32_t output_capacity = options->output_capacity;
    if (!count_resolve(&output_capacity, "output_capacity", error) ||
        !stages_read(pipeline, options, error))
        return false;
    uint32_t output_senders = 0;
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        troupe_stage *stage = &pipeline->stages[i];
        if (!connections_add(stage, output_capacity, error) || !stage_allocate(stage, error))
            return error_wrap(error, "stage \"%s\"", stage->options.name);
        for (uint32_t k = 0; k < stage->connection_count; k++)
            output_senders += !stage->connections[k].receiver;
    }
    return inbox_open(&pipeline->output, &pipeline->arena, output_senders * output_capacity, error);
}
