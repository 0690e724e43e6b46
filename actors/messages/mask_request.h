/* What the scheduler asks of the grammar actor: a mask of the tokens that one sequence may draw
 * next. Each slot has one. */
#pragma once

#include "actors/messages/request.h"
#include "text/grammar/mask_query.h"

struct mask_request {
    struct mask_query query;
    int32_t drafts[PLAN_MAX_DRAFTS]; /* the query's */
    struct owner owner;
    struct error error; /* if the outcome is MASK_FAILED */

    /* Only the scheduler uses these. */
    struct sequence *sequence; /* NULL unless the grammar actor has this request */
    uint32_t replica;

    struct mask_request *next; /* in the grammar actor's queue */
};
