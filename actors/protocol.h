/* Every message that the actors exchange. An actor knows nothing else about the others. README.md,
 * in this folder, defines the terms.
 *
 *  host -SUBMIT-> tokenizer -TOKENIZED-> scheduler -START, TOKENS, FINISH-> detokenizer -> host
 *                       RESERVE, PREEMPT, |     |
 *                     RECOMPUTE, SWAP_IN  v     v  STEP
 *                                 KV manager   coordinator -STEP-> executor 0 ... executor N-1
 *
 * Each replica has its own KV manager, coordinator and executors. The tokenizer sends its long
 * tasks to the tokenize worker. For structured output, the scheduler sends MASK to the grammar
 * actor. scheduler/replica.h lists the messages of a step, of a full pool and of a lost rank.
 *
 * A pointer to mutable data passes ownership: the sender may not touch the data until a later
 * message returns it. Request ids are never reused, so the receiver ignores a message about a
 * request that has finished. */
#pragma once

#include "actors/messages/block_request.h"
#include "actors/messages/group.h"
#include "actors/messages/mask_request.h"
#include "actors/messages/request.h"
#include "actors/messages/step.h"
#include "actors/messages/tokenizer_task.h"

/* The payload of kind NAME is the member `name` of struct message. Some kinds need none. */
#define MESSAGE_KINDS(X)                                                                           \
    /* ---- From the host program's threads ---- */                                                \
    X(SUBMIT) /* To the tokenizer: a new request. */                                               \
    X(CANCEL) /* To the tokenizer and the scheduler, once. It may overtake SUBMIT or TOKENIZED. */ \
    X(READ)   /* To the detokenizer: the request's event was read, so post its next one. */        \
                                                                                                   \
    /* ---- Tokenizer to tokenize worker, one at a time, and the reply ---- */                     \
    X(TASK)                                                                                        \
    X(TASK_DONE)                                                                                   \
                                                                                                   \
    /* ---- Tokenizer to scheduler, and back ---- */                                               \
    X(TOKENIZED)       /* The request is ready, or refused. It is immutable until FINISH. */       \
    X(GRAMMAR_RELEASE) /* The request no longer needs its grammar. */                              \
                                                                                                   \
    /* ---- Scheduler to grammar actor, and the reply, in any order ---- */                        \
    X(MASK) /* Compute the tokens that a sequence may draw next. FINISH waits for the reply. */    \
    X(MASKED)                                                                                      \
                                                                                                   \
    /* ---- Scheduler to KV manager, one at a time, each with its replies ---- */                  \
    X(RESERVE)   /* Free and allocate the blocks for the next step. */                             \
    X(GRANTED)   /* The step has its tables and swap copies. Some sequences may still wait. */     \
    X(DENIED)    /* No room for a running sequence, or for a waiting one that may preempt. */      \
    X(RESUMABLE) /* A sequence that lost its KV fits now. Resume it, then RESERVE again. */        \
    X(PREEMPT)   /* Free the blocks of a running sequence. No step is in flight. */                \
    X(PREEMPTED)                                                                                   \
    X(RECOMPUTE) /* Rebuild a sequence's tables from the prefix cache. Steps compute the rest. */  \
    X(SWAP_IN)   /* Rebuild a sequence's tables from the prefix cache and from swap. */            \
    X(RESUMED)                                                                                     \
    X(KV_INVALIDATE) /* The devices' KV is lost: empty the tables, the prefix cache and swap. */   \
    X(KV_INVALIDATED)                                                                              \
                                                                                                   \
    /* ---- Scheduler to coordinator to every executor, and the reply, in order ---- */            \
    X(STEP)                                                                                        \
    X(STEP_DONE)                                                                                   \
                                                                                                   \
    /* ---- Coordinator to scheduler, and back ---- */                                             \
    X(GROUP_LOST)     /* A rank is lost. The steps in flight will not finish; send no more. */     \
    X(GROUP_LOST_ACK) /* The reply. The scheduler has dropped its steps and invalidated the KV. */ \
    X(GROUP_READY)    /* The ranks accept steps, and no longer read the dropped ones. */           \
    X(GROUP_GIVEN_UP) /* Recovery failed. With other replicas, the group may yet return. */        \
    X(ENGINE_FAILED)  /* To every coordinator: all groups are given up, so stop the ranks. */      \
                                                                                                   \
    /* ---- Coordinator to executor, and back ---- */                                              \
    X(PREPARE) /* Run one phase of forming the group. It replaces an unanswered PREPARE. */        \
    X(PREPARED)                                                                                    \
    X(RANK_RESTART)       /* End this rank's process. A new one may join in its place. */          \
    X(RANK_STOP)          /* End this rank for good. */                                            \
    X(RANK_JOINED)        /* The first message of a new rank. */                                   \
    X(RANK_FAILED)        /* The last message of a rank. */                                        \
    X(RANK_IN_ALL_REDUCE) /* The rank has begun, or ceased, to wait long in a host reduce. */      \
    X(TRANSPORT_FAILED)   /* An all-reduce failed. Ignore all later replies in the epoch. */       \
                                                                                                   \
    /* ---- Scheduler to detokenizer, and back ---- */                                             \
    X(START)  /* The request is accepted. Both actors may read it until FINISH. */                 \
    X(TOKENS) /* The results of a step. */                                                         \
    X(FINISH) /* The detokenizer now owns the request. There is exactly one for each TOKENIZED. */ \
    X(STOP)   /* One choice has reached a stop string, or made its only tool call. */              \
    X(ABORT)  /* The request has failed in the detokenizer. */                                     \
    X(RECYCLE) /* The reply to TOKENS: the step's buffer may be used again. */

enum message_kind {
#define X(name) MESSAGE_##name,
    MESSAGE_KINDS(X)
#undef X
};

struct request_payload {
    struct request *request;
};

struct tokenized_payload {
    struct request *request;
    const struct error *error; /* why the request cannot be served, or NULL */
};

struct finish_payload {
    struct request *request;
    const struct error *error; /* NULL on success */
    uint32_t cached_tokens;
    bool owns_error; /* the scheduler allocated the error, and the detokenizer frees it */
};

struct stop_payload {
    uint32_t choice;
};

struct task_payload {
    struct tokenizer_task *task;
};

struct mask_payload {
    struct mask_request *request;
};

struct masked_payload {
    struct mask_request *request;
    enum mask_outcome outcome; /* if unfinished, another MASK continues the work */
};

struct batch_payload {
    struct block_batch *batch;
};

struct preempt_payload {
    const struct block_request *request;
    bool prefers_swap; /* copy the KV to swap first, if swap has room */
};

struct preempted_payload {
    struct swap swap; /* what was copied */
};

/* Why a sequence has to get its KV back. If several apply, this is the latest. */
enum resume_reason {
    RESUME_NONE, /* it has never lost its KV */
    RESUME_PREEMPTED,
    RESUME_RANK_LOST,
    RESUME_MOVED, /* it had its KV on another replica */
};

/* A sequence that has lost its KV can run again only after one of these messages. */
struct resume_payload {
    const struct block_request *request;
    enum resume_reason reason;
};

struct resumed_payload {
    uint32_t restored_tokens; /* from position 0; the sequence goes on from here */
};

struct step_payload {
    struct step *step;
};

struct step_done_payload {
    struct step *step;
    uint32_t experts_read; /* as in struct device. It is the same on every rank */
};

/* The receiver copies the error. A rank's stays valid until a new process takes the rank's place,
 * and a coordinator's until the next GROUP_LOST_ACK. */
struct failure_payload {
    const struct error *error;
};

struct group_lost_ack_payload {
    /* A request may have caused the loss, so the coordinator restarts its count of losses. */
    bool is_excused;
};

/* The report and the digests describe the group as it first formed, and never change. */
struct group_ready_payload {
    const struct rank_report *report;
    const uint64_t *weights_digests; /* one for each rank */
};

struct prepare_payload {
    enum phase phase;
    struct pool_size pool; /* for PHASE_WARM_UP */
};

struct prepared_payload {
    enum phase phase;
    const struct rank_report *report;
};

struct rank_restart_payload {
    enum transport transport; /* for the new rank */
};

struct rank_in_all_reduce_payload {
    /* The rank is waiting for other ranks, so a timeout is not its fault. Only a host reduce sends
     * this. Under NCCL the leader cannot see which ranks wait, so a timeout names every late
     * rank. */
    bool is_in_all_reduce;
};

struct message {
    enum message_kind kind;
    /* Between a coordinator and its ranks. The epoch rises each time that the group starts to form,
     * and a reply from an earlier epoch is ignored. */
    uint32_t epoch;
    troupe_id id; /* of the request, if the message is about one */
    union {
        struct request_payload submit, start;
        struct tokenized_payload tokenized;
        struct finish_payload finish;
        struct stop_payload stop;
        struct task_payload task, task_done;
        struct mask_payload mask;
        struct masked_payload masked;
        struct batch_payload reserve, granted, denied, resumable;
        struct preempt_payload preempt;
        struct preempted_payload preempted;
        struct resume_payload recompute, swap_in;
        struct resumed_payload resumed;
        struct step_payload step, tokens, recycle;
        struct step_done_payload step_done;
        struct failure_payload group_lost, group_given_up, rank_stop, rank_failed, transport_failed;
        struct group_lost_ack_payload group_lost_ack;
        struct group_ready_payload group_ready;
        struct prepare_payload prepare;
        struct prepared_payload prepared;
        struct rank_restart_payload rank_restart;
        struct rank_in_all_reduce_payload rank_in_all_reduce;
    };
};

_Static_assert(sizeof(struct message) <= 40, "messages are copied by value; pass bulk by pointer");
