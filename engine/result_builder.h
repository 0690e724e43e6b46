/* A gathering: one request's events, joined into a troupe_result. */
#pragma once

#include "runtime/error.h"

/* Closed when zeroed. */
struct gathering {
    struct result *result;
    struct output *outputs; /* one for each choice, and then the prompt's scores */
    uint32_t choices;
    bool has_scores;
};

/* For a request that has been checked. Close it even if this fails. */
bool gathering_open(struct gathering *gathering, const troupe_allocator *allocator,
                    const troupe_request *asked, struct error *error);
/* Fails with the event's error, if it has one. */
bool gathering_add(struct gathering *gathering, const troupe_event *event, struct error *error);
/* After FINISHED: closes it, and gives the caller the result. NULL on failure. */
troupe_result *gathering_finish(struct gathering *gathering, struct error *error);
void gathering_close(struct gathering *gathering);
