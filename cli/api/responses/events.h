/* Builds a response's output items from the parts of a reply, and writes the response: whole, or as
 * events. Both forms come from the same record. */
#pragma once

#include "cli/api/api.h"
#include "cli/api/responses/store.h"

struct response_state {
    struct api_state base;
    struct record *record;
    struct response_store *store; /* NULL if the response is not to be stored */
    uint32_t key;
    struct buffer namespaced; /* as in tools.h */

    const struct item_form *form; /* of the item that is open, or NULL */
    struct buffer text;           /* that item's text or arguments so far */
    json_t *call;                 /* its call_id and name, if it is a call */
    bool has_answer;              /* some item is a message or a call */
    bool has_ended;
    uint64_t event_count;
};

/* Takes ownership of the record. */
struct response_state *response_state_create(struct record *record);
/* Brings base.bytes up to date. */
void response_state_measure(struct response_state *state);

reply_plan_fn response_begin;
reply_plan_fn response_delta;
reply_plan_fn response_end;
reply_plan_fn response_error;
