/* Writes a reply to its connection, a piece at a time, and only as fast as the client reads. What
 * is unread stays in the reply, where it is many times smaller than its JSON. */
#pragma once

#include "cli/openai/shapes.h"
#include "cli/server/connection.h"

struct sender {
    struct shape_writer writer;
    struct buffer text; /* written, but not yet sent */
    bool has_begun;     /* the head has been sent */
    bool is_mid_event;  /* a stream's client has only a part of one */
};

enum sender_state {
    SENDER_WAITING, /* for the engine */
    SENDER_BLOCKED, /* until the connection's on_writable */
    SENDER_READY,   /* for another piece */
    SENDER_DONE,    /* the answer has ended */
};

enum sender_state sender_advance(struct sender *sender, struct connection *connection);
/* Forgets all that has not been sent. */
void sender_clear(struct sender *sender);
