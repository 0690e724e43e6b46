/* Chooses the replica that a request runs on. That choice never changes the output. */
#pragma once

#include "actors/scheduler/replica.h"

struct router {
    const struct actor_config *config;
    struct request_table *table;
    struct replica *replicas;
    /* For each replica, a lossy hash table of the prefixes that were sent there. A newer prefix may
     * overwrite an older one, just as it may evict its block. */
    uint32_t *prefixes;
    uint32_t cells; /* for each replica; 0 if prefixes do not affect the choice */
};

bool router_init(struct router *router, struct arena *arena, const struct actor_config *config,
                 struct request_table *table, struct replica *replicas);
/* Returns a lost replica only if all are lost. */
struct replica *router_choose(struct router *router, const struct request *request);
/* For a replica that has lost its prefix cache. */
void router_clear_prefixes(struct router *router, const struct replica *replica);
/* Moves requests off lost replicas, and from full replicas to those with room. No replica may be
 * waiting for its KV manager, except for KV_INVALIDATED. */
void router_balance(struct router *router);
