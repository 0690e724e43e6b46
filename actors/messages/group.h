/* What the coordinator and its ranks say of a group while it forms. It is all plain data, since it
 * may cross a link. */
#pragma once

#include "kernels/device.h"

enum {
    GROUP_MAX_RANKS = 64,
    /* A group that is lost this often, and never stays up for a recovery window, is given up. */
    GROUP_MAX_LOSSES = 8,
};

/* Every rank finishes a phase before any starts the next. When a group forms again, those that
 * survived pass through them all, and find most of the work done. */
enum phase {
    PHASE_OPEN,    /* let go of the last epoch's steps; open the device */
    PHASE_CONNECT, /* connect to the other ranks, and sum known values with them */
    PHASE_LOAD,    /* load its slice of the weights, and say what pool would fit */
    PHASE_START,   /* allocate the pool that all can hold, and warm up */
    PHASES,
};

struct pool_size {
    uint32_t kv_blocks;
    uint32_t swap_blocks;
};

/* What a rank, or a whole group, is known to be. Each phase fills in more. */
struct rank_report {
    struct device_info device;
    struct pool_size pool;
    uint64_t used_bytes;
    uint64_t weights_digest; /* of one rank's slice */
    uint32_t transport;
};

/* How long the coordinator waits. */
struct timeouts {
    uint64_t join_ns;     /* for ranks to come at first, and for each to load or start */
    uint64_t recovery_ns; /* for a lost rank to come back; 0 if none can */
    uint64_t step_ns;
};

/* Those that a group may try, until one passes its test. */
struct transports {
    enum transport first;
    enum transport last;
};

struct rank_list {
    char text[5 * GROUP_MAX_RANKS];
};

/* "rank 1" or "ranks 0, 2", from a mask with a bit for each. */
struct rank_list rank_list(uint64_t mask);
/* Completes "while". */
const char *phase_name(enum phase phase);
/* Completes "sums go". */
const char *transport_name(enum transport transport);
/* NCCL's, as one would put them before a command. */
const char *transport_settings(enum transport transport);

/* Fails if two ranks would not draw the same token from the same logits. */
bool rank_report_check(const struct rank_report *report, uint32_t rank,
                       const struct rank_report *others, uint32_t other_rank, struct error *error);
/* Adds a rank to a group's report, which starts zeroed. */
void rank_report_add(struct rank_report *group, const struct rank_report *report);
