/* What a coordinator and its ranks tell each other while their group forms. A group is the ranks of
 * one replica. All of this is plain data, since it may be sent to another process. */
#pragma once

#include "kernels/device.h"

enum {
    ENGINE_MAX_RANKS = 64, /* in all replicas together */
    /* A group is given up if it is lost more often than this in a row. The count restarts when the
     * group has worked for a whole recovery window, or when GROUP_LOST_ACK excuses a loss. */
    GROUP_MAX_LOSSES = 8,
};

/* Every rank finishes a phase before any starts the next. When a group forms again, a surviving
 * rank goes through all phases too. It keeps its device, weights and pool, but connects again, and
 * warms up again if it has partners. */
enum phase {
    PHASE_OPEN,    /* wait for the last epoch's steps to end, and open the device */
    PHASE_CONNECT, /* connect to the other ranks, and test an all-reduce */
    PHASE_LOAD,    /* load the rank's shard of the weights, and report what KV pool would fit */
    PHASE_WARM_UP, /* allocate the largest pool that fits on every rank, and warm up */
    PHASES,
    PHASE_NONE = PHASES,
};

struct pool_size {
    uint32_t kv_blocks;
    uint32_t swap_blocks;
};

/* What is known about a rank, or about a whole group. Each phase fills in more. */
struct rank_report {
    struct device_info device;
    struct pool_size pool;
    uint64_t used_bytes;
    uint64_t weights_digest; /* of one rank's shard */
    uint32_t transport;
};

/* How long the coordinator waits. */
struct timeouts {
    uint64_t join_ns;     /* for ranks to join at first, and for each to load or warm up */
    uint64_t recovery_ns; /* for a lost rank to come back; 0 gives the group up at once */
    uint64_t step_ns;
};

/* The range of transports that a group tries, until one passes its test. */
struct transports {
    enum transport first;
    enum transport last;
};

struct rank_list {
    char text[5 * ENGINE_MAX_RANKS];
};

/* "rank 1" or "ranks 0, 2", from a mask with a bit for each. */
struct rank_list rank_list(uint64_t mask);
/* A phrase to follow "while". */
const char *phase_name(enum phase phase);
/* A phrase such as "through NCCL". */
const char *transport_name(enum transport transport);
/* NCCL's environment variables, as one would put them before a command. */
const char *transport_settings(enum transport transport);

/* Fails if two ranks would not draw the same token from the same logits. */
bool rank_report_check(const struct rank_report *report, uint32_t rank,
                       const struct rank_report *others, uint32_t other_rank, struct error *error);
/* Adds a rank to a group's report, which starts zeroed. */
void rank_report_add(struct rank_report *group, const struct rank_report *report);
