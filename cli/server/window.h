/* Submits a request's prompts to the engine, a few at a time, under its API key's tenant. A request
 * needs one place in --max-queue. A list borrows more, to keep the engine busy, but only while its
 * key has as many left as it holds, so lists never fill the queue. */
#pragma once

#include "cli/openai/reply.h"
#include "cli/server/exchange.h"

struct window {
    struct server *server;
    uint32_t key;
    char tenant[16];
    struct openai_reply *reply;
    struct openai_request *parsed; /* until the last prompt is submitted */
    uint32_t most;                 /* prompts at once, if the queue has room */
    uint32_t places;               /* that it holds in the queue */
};

/* Whether a window may open. */
bool window_check_room(const struct server *server, uint32_t key, struct failure *cause);
void window_open(struct window *window, struct server *server, uint32_t key,
                 struct openai_reply *reply, struct exchange_request request);
/* Gives back the places of prompts that have finished, and submits more. False if the engine
 * refused one, which fails the reply. */
bool window_advance(struct window *window);
void window_close(struct window *window);
