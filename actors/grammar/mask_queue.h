/* The queue of masks that are not cached. Work is shared equally between tenants, and within a
 * tenant between flows: the next quantum goes to whichever has had the least. One that is new, or
 * has been idle, starts with a little credit, and so goes first. */
#pragma once

#include "actors/messages/mask_request.h"

/* The work that a tenant or a flow has been given. An account outlives its requests for a while, so
 * that a request which is returned and sent again keeps its position. */
struct mask_account {
    uint64_t key;
    uint64_t work;
    uint64_t virtual_time; /* at least the `work` of the last child served; rises with charges */
    uint32_t waiting;      /* requests, including those of its children */
    uint64_t since_ns;     /* when `waiting` last left or reached 0 */
    struct mask_account *parent;
    struct mask_account *next;
    struct mask_account *children;
    struct mask_request *requests; /* of a flow */
};

struct mask_queue {
    struct arena *arena; /* for new accounts */
    struct mask_account root;
    struct mask_account *free_accounts;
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

/* The request to work on next, which stays in the queue. The queue must not be empty. */
struct queued_mask mask_queue_next(struct mask_queue *queue);
void mask_queue_remove(struct queued_mask queued, uint64_t now_ns);

/* Removes and returns the requests of each flow that has been waiting since `before_ns`. It also
 * frees the accounts that have long been idle. */
struct mask_request *mask_queue_expire(struct mask_queue *queue, uint64_t before_ns,
                                       uint64_t now_ns);
