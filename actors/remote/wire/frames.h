/* The frames on the link between a leader and a rank in another process.
 *
 *   worker                    leader
 *          <-- GREETING ----
 *          --- JOIN ------->
 *          <-- PROOF -------            or CLOSE
 *          <== WELCOME =====            or CLOSE, or OVERRIDES and CLOSE
 *
 * The first three frames prove the cluster key both ways, and agree on this connection's keys. All
 * later frames are encrypted and authenticated. They carry the executor's messages and the
 * host reduces, with the epoch as their tag.
 *
 * A child's link is a socket pair, which needs no keys. It starts with SNAPSHOT and WELCOME. */
#pragma once

#include "actors/executor/rank.h"
#include "actors/messages/step.h"
#include "runtime/address.h"
#include "runtime/link.h"

#define FRAME_MAGIC "troupe\n"

enum {
    FRAME_VERSION = 4,
    FRAME_SMALL_BYTES = 2048, /* fits any frame except a step, its results or an all-reduce */
    FRAME_ALL_REDUCE_VALUES = 1 << 18,
    FRAME_KEY_BYTES = 32, /* of a public key or a proof */
};

/* The first three kinds, and their first fields, are the same in every version. */
enum frame_kind {
    FRAME_GREETING = 1,     /* struct greeting */
    FRAME_JOIN,             /* struct join */
    FRAME_CLOSE,            /* text, and a status as the tag; the last frame, either way */
    FRAME_WELCOME,          /* struct welcome */
    FRAME_HEARTBEAT,        /* struct load_progress, in either direction */
    FRAME_LOG,              /* text, and a level as the tag */
    FRAME_PREPARE,          /* struct prepare_frame */
    FRAME_PREPARED,         /* struct prepared_frame */
    FRAME_STEP,             /* a plan's counts, and then its arrays */
    FRAME_STEP_DONE,        /* a result for each sample, and then the count of experts read */
    FRAME_PARTIAL_SUM,      /* one rank's floats */
    FRAME_ALL_REDUCE,       /* the sum of every rank's floats */
    FRAME_TRANSPORT_FAILED, /* a status, and then text */
    FRAME_PROOF,            /* the leader's proof of the cluster key */
    FRAME_SNAPSHOT,         /* to a child: the model's config, and its open files' descriptors */
    FRAME_OVERRIDES, /* the leader's config_overrides_json, with which a worker must join again */
};

/* The build and the model, which must be the same on both sides of a link. */
struct identity {
    char build[64];
    struct fingerprint model;
    uint64_t overrides; /* a hash of the model's overrides */
    char dtype[16];     /* empty if that side was given none */
};

struct greeting {
    char magic[8];
    uint32_t version;
    unsigned char public_key[FRAME_KEY_BYTES]; /* for this connection alone */
};

struct join {
    struct greeting greeting;
    unsigned char proof[FRAME_KEY_BYTES];
    struct identity identity;
    uint32_t global_rank; /* 0 for any */
    char host[64];        /* the name of the worker's machine */
    char device[16];
};

struct welcome {
    struct identity identity;
    struct rank_config rank_config;
    uint32_t global_rank; /* below all_ranks */
    uint32_t all_ranks;
    struct interface interface; /* by which a worker reached the leader, unless that is loopback */
    uint64_t silence_ns;        /* after this much silence, either side is considered lost */
    uint64_t recovery_ns;       /* how long the leader waits for a lost rank */
};

/* The body of a heartbeat. It is zero except from a rank. */
struct load_progress {
    uint64_t loaded_bytes;
    uint64_t total_bytes;
};

/* Settings for NCCL that only the leader knows, and only once every rank has opened its device. */
struct nccl_hints {
    struct interface interface; /* of the leader's machine */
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

/* Fills `error` for an unexpected frame, and returns false. */
bool frame_reject(const struct frame *frame, struct error *error);
/* For a frame that is exactly one struct. */
bool frame_read(const struct frame *frame, void *into, size_t size, struct error *error);
/* Terminates a string from the other side, and makes it safe to print. */
void frame_text_clean(char *text, size_t size);

void close_frame_post(struct link *link, const struct error *error);
/* The leader may only be suspended. When it wakes, this tells it that the rank was not at fault. */
void close_frame_post_to_lost_leader(struct link *link, const struct error *error);
/* Reads a frame of text, such as CLOSE or LOG, as an error with the frame's tag as its status. */
void text_frame_read(const struct frame *frame, struct error *error);

void transport_failure_post(struct link *link, uint32_t epoch,
                            const struct error *transport_failure);
bool transport_failure_read(const struct frame *frame, struct error *transport_failure,
                            struct error *error);

bool welcome_check(const struct welcome *welcome, struct error *error);
/* The longest frame that a rank may send. */
size_t rank_frame_max_bytes(const struct device_limits *limits);

/* Handles frames until none is left, or until it is time to serve other links. */
typedef bool frame_fn(void *context, const struct frame *frame, struct error *error);
bool frames_handle(struct link *link, size_t max_bytes, frame_fn *handle, void *context,
                   struct error *error);
