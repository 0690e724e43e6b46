/* One rank's place at the rank proxy. It turns the coordinator's messages into frames, and back.
 * Always: whatever the rank sends, the coordinator gets no more than an executor could give. */
#pragma once

#include "actors/channel.h"
#include "actors/remote/rank_process.h"
#include "actors/remote/wire/heartbeat.h"

/* It is taken while its link is open. The fields above the gap are the rank proxy's to set. */
struct remote_rank {
    uint32_t rank;
    struct channel *from_coordinator;
    struct channel *to_coordinator;
    size_t first_result;
    char *device;     /* for a child of ours; NULL for a worker that connects */
    uint32_t sharers; /* as in rank_terms */

    struct link link;
    struct heartbeat heartbeat;
    char name[128];             /* "rank 1 (host b, GPU 2)" */
    struct interface interface; /* by which a worker came, unless that is loopback */
    struct child child;
    uint64_t next_start_ns;
    bool is_stopped; /* in this turn */

    uint32_t epoch;
    enum phase phase;                           /* that it has yet to answer, or PHASES */
    struct step *steps[DEVICE_STEPS_IN_FLIGHT]; /* that it has yet to finish, oldest first */
    uint32_t step_count;
    struct load_progress loading;
    struct rank_report report;
    uint64_t weights_digest; /* of its first load, and never written again */
    struct error error;
    bool has_transport_failed; /* in this epoch */
    struct error transport_failure;
};

/* Welcomes whoever is at the end of the seat's link, and tells the coordinator. */
void remote_rank_attach(struct remote_rank *remote, const struct welcome *welcome,
                        const struct timeout_clock *clock);
/* Ends the link, and a child with it. */
void remote_rank_detach(struct remote_rank *remote);
/* The same, and tells the coordinator of `error`, which gains the rank's name. */
void remote_rank_fail(struct remote_rank *remote);

/* For PREPARE and STEP. */
void remote_rank_forward(struct remote_rank *remote, struct message message,
                         struct nccl_hints hints);
/* For any frame but a part of a sum. */
bool remote_rank_handle(struct remote_rank *remote, const struct frame *frame,
                        const struct log *log, struct error *error);
