/* Which replica a request runs on. That never changes its output. */
#pragma once

#include "actors/scheduler/replica.h"

struct router {
    const struct actor_config *config;
    struct request_table *request_table;
    struct replica *replicas;
    /* For each replica, hashes of the prefixes that were sent there. A newer one may take an older
     * one's cell, much as it may take its block. */
    uint32_t *prefixes;
    uint32_t cells; /* for each; 0 if prefixes count for nothing */
};

bool router_init(struct router *router, struct arena *arena, const struct actor_config *config,
                 struct request_table *request_table, struct replica *replicas);
/* It is one that is lost only if they all are. */
struct replica *router_choose(struct router *router, const struct request *request);
/* For a replica whose cache is gone. */
void router_forget(struct router *router, const struct replica *replica);
/* Moves requests off the replicas that are lost, and from those that are full to those with room.
 * No replica may be waiting for the answer to a claim. */
void router_balance(struct router *router);
