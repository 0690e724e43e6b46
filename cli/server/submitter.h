/* Submits a request's prompts to the engine, a few at a time, with its API key as the tenant. A
 * request needs one slot of --max-queue. A list takes more, to keep the engine busy, but only while
 * its key has as many left as it holds. So lists never fill the queue. */
#pragma once

#include "cli/api/reply.h"
#include "cli/server/generation.h"

struct submitter {
    struct server *server;
    uint32_t key;
    char tenant[16];
    struct api_reply *reply;
    struct api_request *parsed; /* kept until the last prompt is submitted */
    uint32_t max;               /* the most prompts to run at once */
    uint32_t slots;             /* the slots that it holds in the queue */
};

/* Fails if the key has no room in the queue for another request. */
bool submitter_check_room(const struct server *server, uint32_t key, struct failure *cause);
void submitter_open(struct submitter *submitter, struct server *server, uint32_t key,
                    struct api_reply *reply, struct generation_request request);
/* Returns the slots of prompts that have finished, and submits more. False if the engine refused
 * one, which fails the reply. */
bool submitter_advance(struct submitter *submitter);
void submitter_close(struct submitter *submitter);
