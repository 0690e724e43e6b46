/* One request for generated text, from its body to the end of its answer. It outlives a client that
 * leaves, until the engine has let go of it.
 * Always: a stream begins only once every prompt is accepted, so a refusal has its own status. */
#pragma once

#include "cli/server/server.h"

enum exchange_kind {
    EXCHANGE_CHAT,
    EXCHANGE_COMPLETION,
    EXCHANGE_MII,
};

void exchange_start(struct server *server, struct connection *connection, json_t *body,
                    enum exchange_kind kind);
void exchange_hear(const troupe_event *event);

/* Each answer then ends with an error. */
void exchanges_cancel(struct server *server);
/* Once the connections are closed, and no more events will be read. */
void exchanges_free(struct server *server);
