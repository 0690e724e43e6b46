/* Gathers a conversation's items, from a request's input and from the stored responses that it
 * names. Stored text is parsed only once its memory has been charged. */
#pragma once

#include "cli/api/api.h"
#include "cli/api/responses/record.h"

/* Makes `input` a list, and replaces its references by their items. Sets record->previous and
 * record->input. Appends the items of earlier responses to `earlier`. */
bool history_gather(json_t *earlier, struct record *record, json_t *body,
                    struct parse_context *context, struct failure *failure);
