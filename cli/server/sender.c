/* Buffers pieces, so that a whole reply of ordinary size has a Content-Length, and an event of
 * ordinary size is one HTTP chunk. */
#include "cli/server/sender.h"

enum {
    PIECE_BYTES = 16 << 10,
    GATHERED_MAX_BYTES = 256 << 10,
};

static void text_send(struct sender *sender, struct connection *connection, size_t size)
{
    connection_body_send(connection, sender->text.bytes, size);
    if (size == sender->text.size)
        buffer_free(&sender->text);
    else
        buffer_remove(&sender->text, 0, size);
}

static void stream_send(struct sender *sender, struct connection *connection, size_t events_end)
{
    bool splits = sender->text.size - events_end >= GATHERED_MAX_BYTES;
    if (splits || events_end > 0) {
        text_send(sender, connection, splits ? sender->text.size : events_end);
        sender->is_mid_event = splits;
    }
}

static void whole_send(struct sender *sender, struct connection *connection)
{
    if (sender->text.size < GATHERED_MAX_BYTES && !reply_writer_has_ended(&sender->writer))
        return;
    if (!sender->has_begun)
        connection_body_begin(connection, JSON_HEADERS);
    sender->has_begun = true;
    text_send(sender, connection, sender->text.size);
}

enum sender_state sender_advance(struct sender *sender, struct connection *connection)
{
    struct reply_writer *writer = &sender->writer;
    bool is_streamed = writer->reply->options.is_streamed;
    if (is_streamed && !sender->has_begun)
        connection_body_begin(connection, STREAM_HEADERS);
    sender->has_begun |= is_streamed;
    if (connection_is_blocked(connection))
        return SENDER_BLOCKED;

    size_t goal = sender->text.size + PIECE_BYTES;
    size_t events_end = 0;
    while (sender->text.size < goal && reply_writer_write(writer, &sender->text, goal))
        events_end = writer->is_in_unit ? events_end : sender->text.size;
    bool has_more = sender->text.size >= goal;

    if (reply_writer_has_ended(writer) && !sender->has_begun) {
        connection_respond(connection, HTTP_OK, JSON_HEADERS, sender->text.bytes,
                           sender->text.size);
        return SENDER_DONE;
    }
    if (is_streamed)
        stream_send(sender, connection, events_end);
    else
        whole_send(sender, connection);
    if (!reply_writer_has_ended(writer))
        return has_more ? SENDER_READY : SENDER_WAITING;
    connection_body_end(connection);
    return SENDER_DONE;
}

void sender_clear(struct sender *sender)
{
    reply_writer_clear(&sender->writer);
    sender->writer.is_last = false;
    buffer_free(&sender->text);
}
