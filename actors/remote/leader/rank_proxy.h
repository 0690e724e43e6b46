/* Rank proxy: stands in for the executors when they are in other processes. It starts the leader's
 * own, admits the rest, carries their mail, adds up their sums, and notices when one is gone.
 * In and out: an executor's messages, for each rank, and RANK_JOINED.
 * It shares the coordinators' stage, so they take strict turns. */
#pragma once

#include "actors/remote/leader/host_reduce.h"
#include "actors/remote/leader/listener.h"
#include "actors/remote/leader/remote_rank.h"
#include "actors/wiring.h"

struct rank_proxy_config {
    struct model *model; /* outlives the rank proxy */
    const char *folder;
    const char *const *devices; /* of the first ranks, which are children */
    const uint32_t *sharers;    /* for each of those, as in rank_terms */
    uint32_t device_count;
    const char *listen; /* for the rest */
    struct cluster_key key;
    struct welcome welcome; /* but for its rank */
    uint32_t child_threads;
    bool random_weights;
};

/* One replica's seats. */
struct remote_rank_group {
    struct remote_rank *remote_ranks;
    struct host_reduce host_reduce;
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

/* Puts one on the coordinator's stage, which has yet to start. NULL on failure. */
struct rank_proxy *rank_proxy_open(const struct rank_proxy_config *proxy_config,
                                   struct wiring *wiring, struct arena *arena, struct error *error);
/* After that stage has stopped: tells the workers, and waits for the children to end. Accepts NULL.
 */
void rank_proxy_close(struct rank_proxy *proxy, const struct error *why);
