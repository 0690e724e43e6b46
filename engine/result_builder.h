/* Joins one request's events into a troupe_result. */
#pragma once

#include "runtime/error.h"

/* Closed when zeroed. */
struct result_builder {
    struct result *result;
    struct output_buffer *outputs; /* one for each choice, and then the prompt's scores */
    uint32_t choices;
    bool has_scores;
};

/* For a request that has been checked. Close it even if this fails. */
bool result_builder_open(struct result_builder *builder, const troupe_allocator *allocator,
                         const troupe_request *params, struct error *error);
/* Fails with the event's error, if it has one. */
bool result_builder_add(struct result_builder *builder, const troupe_event *event,
                        struct error *error);
/* After FINISHED: closes the builder, and returns the result. NULL on failure. */
troupe_result *result_builder_finish(struct result_builder *builder, struct error *error);
void result_builder_close(struct result_builder *builder);
