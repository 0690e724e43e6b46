/* Rank proxy: stands in for the executors when they are in other processes. It starts the leader's
 * child ranks, accepts workers, forwards messages as frames, does the host reduce, and notices when
 * a rank is gone.
 *
 * In:     an executor's messages, for each rank.
 * Out:    an executor's messages, and RANK_JOINED, RANK_IN_ALL_REDUCE and TRANSPORT_FAILED.
 * Always: it shares the coordinators' thread, so each reads all that the other sent before it runs
 *         again. */
#pragma once

#include "actors/remote/leader/host_reduce.h"
#include "actors/remote/leader/listener.h"
#include "actors/remote/leader/remote_rank.h"
#include "actors/wiring.h"

struct rank_proxy_config {
    struct model *model; /* outlives the rank proxy */
    const char *folder;
    const char *const *devices;       /* of the first ranks, which are children */
    const uint32_t *ranks_per_device; /* for each child, as in rank_config */
    uint32_t device_count;
    const char *listen; /* the address at which the other ranks join */
    struct cluster_key key;
    struct welcome welcome; /* complete except for `global_rank` */
    uint32_t child_threads;
    bool random_weights;
};

/* The ranks of one replica. */
struct remote_rank_group {
    struct remote_rank *remote_ranks;
    struct host_reduce host_reduce;
    uint64_t reduce_started_ns; /* when the first partial sum of that all-reduce arrived */
    uint32_t epoch;
    enum transport transport;
    bool has_ended;
};

struct rank_proxy {
    const struct actor_config *config;
    struct timeout_clock clock;
    struct welcome welcome;
    uint32_t child_threads;
    struct rank_process rank_process;

    struct remote_rank *remote_ranks;
    struct remote_rank_group *groups;
    struct listener listener;
    int event_fd;
    struct pollfd *descriptors;
};

/* Adds a rank proxy to the coordinators' thread, which must not be running. NULL on failure. */
struct rank_proxy *rank_proxy_open(const struct rank_proxy_config *proxy_config,
                                   struct wiring *wiring, struct arena *arena, struct error *error);
/* Call it once that thread has stopped. It tells the workers why, and waits for the children to
 * exit. Accepts NULL. */
void rank_proxy_close(struct rank_proxy *proxy, const struct error *why);
