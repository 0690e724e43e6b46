/* Writes a reply to its connection, a piece at a time, and only as fast as the client reads. Unread
 * output stays in the reply, where it is many times smaller than its JSON. */
#pragma once

#include "cli/api/reply_writer.h"
#include "cli/http/response.h"

struct sender {
    struct reply_writer writer;
    struct buffer text; /* JSON that has not been sent yet */
    bool has_begun;     /* the response's headers have been sent */
    bool is_mid_event;  /* a stream's client has received only part of an event */
};

enum sender_state {
    SENDER_WAITING, /* waiting for the engine */
    SENDER_BLOCKED, /* waiting for the connection's on_writable */
    SENDER_READY,   /* ready to write another piece */
    SENDER_DONE,    /* the response has ended */
};

enum sender_state sender_advance(struct sender *sender, struct connection *connection);
/* Forgets all that has not been sent. */
void sender_clear(struct sender *sender);
