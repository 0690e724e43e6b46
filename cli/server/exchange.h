/* One request for generated text, from its parsed body to the end of its answer. It outlives a
 * client that leaves, until the engine has let go of it.
 * Always: a stream begins only once a prompt is accepted, so a refusal has its own status. A list
 * keeps one place in the queue until its last prompt is submitted. */
#pragma once

#include "cli/openai/request.h"
#include "cli/server/server.h"

struct exchange_request {
    struct openai_request *parsed; /* which the exchange takes */
    uint64_t prompt_tokens;        /* over all of its prompts: counted, or else estimated */
    bool is_mii;
};

void exchange_start(struct server *server, struct connection *connection,
                    struct exchange_request request);
void exchange_handle(const troupe_event *event);
/* Writes a piece of the reply that has waited longest for its turn. False if none waits. */
bool exchanges_send_next(struct server *server);

/* Each answer that is still being generated then ends with an error. */
void exchanges_cancel(struct server *server);
/* Once the connections are closed, and no more events will be read. */
void exchanges_free(struct server *server);
