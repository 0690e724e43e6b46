/* Counts a connection's credits, and keeps a backlog of the items that found none. */
#include "pipeline/connection.h"

static bool credit_take(struct connection *connection)
{
    unsigned unread = connection->unread;
    while (unread < connection->capacity) {
        if (atomic_compare_exchange_weak(&connection->unread, &unread, unread + 1))
            return true;
    }
    return false;
}

bool connection_offer(struct connection *connection, struct item *item)
{
    if (!credit_take(connection))
        return false;
    item->connection = connection;
    if (connection->receiver) {
        pointer_ring_put_shared(connection->ring, (struct pointer){item});
        doorbell_ring(connection->receiver_doorbell);
    } else {
        inbox_post(connection->output, item);
    }
    return true;
}

void connection_return_credit(struct connection *connection)
{
    if (connection->unread-- == connection->capacity)
        doorbell_ring(connection->sender_doorbell);
}

void connection_send(struct connection *connection, struct item *item)
{
    *(connection->backlog ? connection->backlog_end : &connection->backlog) = item;
    connection->backlog_end = &item->next;
    connection_flush(connection);
}

bool connection_flush(struct connection *connection)
{
    while (connection->backlog) {
        /* Read `next` first: once the item is in the ring, the receiver may free it. */
        struct item *next = connection->backlog->next;
        if (!connection_offer(connection, connection->backlog))
            return false;
        connection->backlog = next;
    }
    return true;
}

void connection_drop_backlog(struct connection *connection)
{
    while (connection->backlog) {
        struct item *item = connection->backlog;
        connection->backlog = item->next;
        item_free(item);
    }
}
