/* Answers /tokenize and /detokenize on a thread of their own, so that a long text stalls no stream.
 */
#pragma once

#include <event2/event.h>

#include "cli/server/connection.h"

struct errands;

/* NULL on failure. */
struct errands *errands_open(struct event_base *base, struct failure *failure);
/* After the connections. Accepts NULL. */
void errands_close(struct errands *errands);

/* Takes what is in the body. */
void errands_add(struct errands *errands, struct connection *connection, json_t *body,
                 const troupe_engine *engine, bool is_reverse);
