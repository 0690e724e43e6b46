/* The rank proxy's state for one rank. It turns the coordinator's messages into frames, and back. A
 * rank is lost if it sends a frame that was not asked for, or a result that its step cannot have. A
 * wrong token that is within bounds shows only if another rank draws a different one. */
#pragma once

#include "actors/channel.h"
#include "actors/remote/rank_process.h"
#include "actors/remote/wire/heartbeat.h"

struct remote_rank_config {
    uint32_t global_rank;
    struct channel *from_coordinator;
    struct channel *to_coordinator;
    size_t first_result;
    uint32_t cache_count;
    uint32_t drawable_tokens;
    /* NULL if the rank is a worker's, and so is no child of the leader */
    char *child_device;
    uint32_t ranks_per_device; /* as in rank_config */
};

/* A process is attached while the link is open. */
struct remote_rank {
    struct remote_rank_config config;
    struct link link;
    struct heartbeat heartbeat;
    char name[128];             /* "rank 1 (host b, GPU 2)" */
    struct interface interface; /* by which a worker connected, unless that is loopback */
    struct child child;
    uint64_t next_start_ns;
    bool must_restart; /* RANK_RESTART has come, and the process is not yet detached */

    uint32_t epoch;
    enum phase phase;                           /* of an unanswered PREPARE, or else PHASE_NONE */
    struct step *steps[DEVICE_STEPS_IN_FLIGHT]; /* in flight, oldest first */
    uint32_t step_count;
    bool is_in_all_reduce; /* as the coordinator was last told */
    struct load_progress loading;
    struct rank_report report;
    uint64_t weights_digest; /* from its first load; a restarted rank must match it */
    struct error error;
    bool has_transport_failed; /* in this epoch */
    struct error transport_failure;
};

/* Sends WELCOME on the newly opened link, and RANK_JOINED to the coordinator. */
void remote_rank_attach(struct remote_rank *remote, const struct welcome *welcome,
                        const struct timeout_clock *clock);
/* Closes the link, and kills the process if it is a child. */
void remote_rank_detach(struct remote_rank *remote);
/* Detaches the rank and sends RANK_FAILED, with the rank's name before `remote->error`. */
void remote_rank_fail(struct remote_rank *remote);

/* Sends RANK_IN_ALL_REDUCE if that has changed. */
void remote_rank_set_in_all_reduce(struct remote_rank *remote, bool is_in_all_reduce);

/* For PREPARE and STEP. */
void remote_rank_forward(struct remote_rank *remote, struct message message,
                         struct nccl_hints hints);
/* For any frame except PARTIAL_SUM. */
bool remote_rank_handle(struct remote_rank *remote, const struct frame *frame,
                        const struct log *log, struct error *error);
