/* One request for generated text, from its parsed body to the end of its response. If the client
 * leaves, it lives on until the engine has finished its prompts.
 * Always: a stream begins only once a prompt is accepted, so a refusal has its own HTTP status.
 * Always: a list keeps one slot in the queue until its last prompt is submitted. */
#pragma once

#include "cli/api/api.h"
#include "cli/server/server.h"

struct generation_request {
    struct api_request *parsed; /* the generation takes ownership of it */
    uint64_t prompt_tokens;     /* the sum over its prompts, counted or estimated */
    const struct api *api;
};

void generation_start(struct server *server, struct connection *connection,
                      struct generation_request request);
void generation_handle(const troupe_event *event);
/* Writes a piece of the reply that has waited longest for its turn. False if none waits. */
bool generations_send_next(struct server *server);

/* Ends each response that is still being generated with an error. */
void generations_cancel(struct server *server);
/* Call it once the connections are closed, and no more events will be read. */
void generations_free(struct server *server);
