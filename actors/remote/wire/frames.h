/* Everything that crosses the link between a leader and a rank in another process.
 *
 *   worker                    leader
 *          <-- GREETING ----
 *          --- JOIN ------->
 *          <-- PROOF -------            or CLOSE
 *          <== WELCOME =====            or CLOSE
 *
 * Then come the executor's messages, with their epoch as the tag, and the parts of each sum. The
 * first three frames prove the cluster key both ways and agree on this connection's keys. All that
 * follows them is encrypted and authenticated.
 *
 * A child's link is a socket pair, which needs no keys. It starts with SNAPSHOT and WELCOME. */
#pragma once

#include "actors/executor/rank.h"
#include "actors/messages/step.h"
#include "runtime/address.h"
#include "runtime/link.h"

#define FRAME_MAGIC "troupe\n"

enum {
    FRAME_VERSION = 2,
    FRAME_SMALL_BYTES = 2048, /* holds any frame but a step, its results or a sum */
    FRAME_ALL_REDUCE_VALUES = 1 << 18,
    FRAME_TOKEN_BYTES = 32, /* of a public key or a proof */
};

/* Up to CLOSE, these and their first fields stay as they are in every version. */
enum frame_kind {
    FRAME_GREETING = 1,     /* greeting */
    FRAME_JOIN,             /* join */
    FRAME_CLOSE,            /* text, and a status as the tag; the last frame, either way */
    FRAME_WELCOME,          /* welcome */
    FRAME_HEARTBEAT,        /* heartbeat, either way */
    FRAME_LOG,              /* text, and a level as the tag */
    FRAME_PREPARE,          /* order */
    FRAME_PREPARED,         /* prepared */
    FRAME_STEP,             /* a plan's counts, and then its arrays */
    FRAME_STEP_DONE,        /* a result for each sample */
    FRAME_PARTIAL_SUM,      /* floats */
    FRAME_ALL_REDUCE,       /* as many */
    FRAME_TRANSPORT_FAILED, /* a status, and then text */
    FRAME_PROOF,            /* the leader's */
    FRAME_SNAPSHOT,         /* a model's export, from a child's parent */
};

/* What must be the same on both sides. */
struct identity {
    char build[64];
    struct fingerprint model;
    char dtype[16]; /* empty if that side was given none */
};

struct greeting {
    char magic[8];
    uint32_t version;
    unsigned char public_key[FRAME_TOKEN_BYTES]; /* for this connection alone */
};

struct join {
    struct greeting greeting;
    unsigned char proof[FRAME_TOKEN_BYTES];
    struct identity identity;
    uint32_t rank; /* 0 for any */
    char host[64];
    char device[16];
};

struct welcome {
    struct identity identity;
    struct rank_config rank_config;
    uint32_t rank; /* among those of all the replicas */
    uint32_t all_ranks;
    struct interface interface; /* by which a worker reached the leader, unless that is loopback */
    uint64_t silence_ns;        /* after which either side takes the other for lost */
    uint64_t recovery_ns;       /* for which the leader will wait for it to come back */
};

/* From a rank it also says how loading goes. */
struct load_progress {
    uint64_t loaded_bytes;
    uint64_t total_bytes;
};

/* What NCCL must be told, which only the leader knows, and only once every rank has opened. */
struct nccl_hints {
    struct interface interface; /* of the leader's host */
    uint32_t shares_gpu;
};

struct prepare_frame {
    uint32_t phase;
    struct pool_size pool;
    struct nccl_hints hints;
};

struct prepared_frame {
    uint32_t phase;
    struct rank_report report;
};

/* A frame that should not have come. It is false, like error_set. */
bool frame_reject(const struct frame *frame, struct error *error);
/* For a frame that is exactly one struct. */
bool frame_read(const struct frame *frame, void *into, size_t size, struct error *error);
/* Ends a string from the other side, and makes it fit to print. */
void frame_text_clean(char *text, size_t size);

void close_frame_post(struct link *link, const struct error *error);
/* A leader that was only stopped will wake, and would otherwise blame the rank that left. */
void close_frame_post_to_lost_leader(struct link *link, const struct error *error);
void close_frame_read(const struct frame *frame, struct error *error);

void transport_failure_post(struct link *link, uint32_t epoch,
                            const struct error *transport_failure);
bool transport_failure_read(const struct frame *frame, struct error *transport_failure,
                            struct error *error);

bool welcome_check(const struct welcome *welcome, struct error *error);
/* The longest frame that a rank may send. */
size_t rank_frame_max_bytes(const struct device_limits *limits);

/* Frames one after another, until the link is quiet, or has had its share of a turn. */
typedef bool frame_fn(void *context, const struct frame *frame, struct error *error);
bool frames_handle(struct link *link, size_t max_bytes, frame_fn *handle, void *context,
                   struct error *error);
