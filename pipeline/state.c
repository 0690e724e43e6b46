/* Finds a pipeline's stages, and sets the flags that end it: drained, aborted or failed. */
#include "pipeline/state.h"

troupe_stage *pipeline_find_stage(troupe_pipeline *pipeline, const char *name, size_t size)
{
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        if (name_is(pipeline->stages[i].options.name, name, size))
            return &pipeline->stages[i];
    }
    return NULL;
}

const troupe_stage *pipeline_calling_stage(const troupe_pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->stage_count; i++) {
        if (stage_is_this_thread(&pipeline->stages[i]))
            return &pipeline->stages[i];
    }
    return NULL;
}

bool pipeline_check_caller(const troupe_pipeline *pipeline, const char *call, struct error *error)
{
    if (!fork_guard_check(pipeline->fork_guard, error))
        return false;
    const troupe_stage *stage = pipeline_calling_stage(pipeline);
    if (stage)
        return error_invalid(error, NULL, "stage \"%s\" called %s, and so would wait for itself",
                             stage->options.name, call);
    return true;
}

void pipeline_wake_all(troupe_pipeline *pipeline)
{
    doorbell_ring(&pipeline->sender_doorbell);
    for (uint32_t i = 0; i < pipeline->stage_count; i++)
        doorbell_ring(&pipeline->stages[i].runner.doorbell);
}

void troupe_pipeline_drain(troupe_pipeline *pipeline)
{
    if (pipeline_is_usable(pipeline) && !atomic_exchange(&pipeline->draining, true))
        pipeline_wake_all(pipeline);
}

void troupe_pipeline_abort(troupe_pipeline *pipeline)
{
    if (pipeline_is_usable(pipeline) && !atomic_exchange(&pipeline->aborted, true))
        pipeline_wake_all(pipeline);
}

static void pipeline_fail(troupe_pipeline *pipeline, const struct error *error)
{
    if (atomic_exchange(&pipeline->failure_claimed, true)) {
        log_write(&pipeline->log, TROUPE_LOG_WARNING, "a pipeline that had failed also met: %s",
                  error->message);
    } else {
        pipeline->failure = *error;
        pipeline->failed = true;
        log_write(&pipeline->log, TROUPE_LOG_ERROR, "a pipeline has failed: %s", error->message);
    }
    troupe_pipeline_abort(pipeline);
}

bool stage_fail(troupe_stage *stage, struct error *error)
{
    error_prepend(error, "stage \"%s\"", stage->options.name);
    pipeline_fail(stage->pipeline, error);
    return false;
}
