/* The mask requests whose masks take real work, and whose turn it is. Work is shared equally
 * between tenants, and within a tenant between flows: the next slice goes to whichever has had the
 * least. One that is new, or has been idle, starts a little behind the others, and so goes first.
 */
#pragma once

#include "actors/protocol.h"

/* What a tenant or a flow has been given. It outlives its mask requests for a while, so that a mask
 * request which is returned and sent again keeps its place. */
struct mask_account {
    uint64_t key;
    uint64_t work;
    uint64_t virtual_time; /* the work of whichever of its children has lately been served */
    uint32_t waiting;      /* mask requests, with its children's */
    uint64_t since_ns;     /* when `waiting` last left or reached 0 */
    struct mask_account *parent;
    struct mask_account *next;
    struct mask_account *children;
    struct mask_request *requests; /* of a flow */
};

struct mask_queue {
    struct arena *arena; /* the only field to set before use */
    struct mask_account root;
    struct mask_account *spare;
};

/* A mask request in the queue, and its flow. */
struct queued_mask {
    struct mask_request *request;
    struct mask_account *flow;
};

/* The account of a flow. NULL if memory ran out. */
struct mask_account *mask_queue_account(struct mask_queue *queue, struct owner owner,
                                        uint64_t now_ns);
void mask_queue_add(struct mask_account *flow, struct mask_request *request, uint64_t now_ns);
void mask_queue_charge(struct mask_account *flow, uint64_t work);

/* Whose turn it is. The mask request stays in the queue, which must not be empty. */
struct queued_mask mask_queue_next(struct mask_queue *queue);
void mask_queue_remove(struct queued_mask queued, uint64_t now_ns);

/* Removes and lists the mask requests of each flow that has had some waiting since `before_ns`. It
 * also forgets the accounts that have long been idle. */
struct mask_request *mask_queue_expire(struct mask_queue *queue, uint64_t before_ns,
                                       uint64_t now_ns);
