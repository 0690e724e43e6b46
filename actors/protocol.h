/* Every message that the actors exchange. They know nothing else of each other.
 *
 *  host -SUBMIT-> tokenizer -ADMIT-> scheduler -START, TOKENS, FINISH-> detokenizer -events-> host
 *                                     |     |
 *                   RESERVE, PREEMPT  v     v  STEP
 *                             KV manager   coordinator -STEP-> executor 0 ... executor N-1
 *
 * Each replica has a KV manager, a coordinator and executors of its own. The tokenizer hands its
 * long tasks to a worker. For structured output, the scheduler also sends MASK to the grammar
 * actor.
 *
 * A handle in a message goes with it: the sender may not touch it until a message brings it back.
 * An id is never reused, so a message about a request that has finished is simply ignored. */
#pragma once

#include "actors/messages/group.h"
#include "actors/messages/request.h"
#include "actors/messages/step.h"
#include "actors/tokenizer/grammar_store.h"
#include "text/grammar/mask_cache.h"

#define MESSAGE_KINDS(X)                                                                           \
    /* host to tokenizer */                                                                        \
    X(SUBMIT) /* request */                                                                        \
    /* tokenizer to its worker, one at a time, and the reply */                                    \
    X(TASK)      /* task */                                                                        \
    X(TASK_DONE) /* the same, with its outcome */                                                  \
    /* tokenizer to scheduler, and back */                                                         \
    X(ADMIT)   /* request, now immutable; error if it cannot be served */                          \
    X(RELEASE) /* grammar: the request that had it is finishing */                                 \
    /* host to tokenizer, and to scheduler */                                                      \
    X(CANCEL) /* id; at most once for each, and it may overtake the SUBMIT or the ADMIT */         \
    /* scheduler to grammar actor, and the reply, which may overtake another */                    \
    X(MASK)   /* mask request; its request's FINISH waits for the reply */                         \
    X(MASKED) /* mask request, with its mask or unfinished; or error */                            \
    /* scheduler to KV manager, one at a time, and the replies */                                  \
    X(RESERVE)       /* block batch; no step in flight has drafts */                               \
    X(GRANTED)       /* block batch: the step has its block tables and copies, and must be sent */ \
    X(DENIED)        /* block batch: releases were made, but someone has to give way */            \
    X(PREEMPT)       /* claim: release it, by way of swap if its `swap` asks and there is room */  \
    X(PREEMPTED)     /* claim: its `swap` says what was saved */                                   \
    X(KV_INVALIDATE) /* every block is void: empty the tables, the prefix index and swap */        \
    X(KV_INVALIDATED) /* the scheduler passes it on, as its reply to GROUP_LOST, with number (1 if \
                       */                                                                          \
                      /* the loss is put down to requests, and so not held against the group) */   \
    /* scheduler to coordinator to every executor, and the reply */                                \
    X(STEP)      /* step; to an executor, epoch too */                                             \
    X(STEP_DONE) /* the same, with its results; in the order sent */                               \
    /* coordinator to scheduler */                                                                 \
    X(GROUP_LOST)   /* error: the KV is gone, and the steps in flight never land; send no more */  \
    X(GROUP_READY)  /* report; those steps are free again */                                       \
    X(GROUP_FAILED) /* error: it is given up. Beside other replicas, it may yet be ready again */  \
    /* scheduler to every coordinator */                                                           \
    X(ENGINE_FAILED) /* all are given up: stop the ranks for good */                               \
    /* coordinator to executor, and back */                                                        \
    X(PREPARE)  /* epoch, number (of the phase), pool; it replaces any that is unanswered */       \
    X(PREPARED) /* epoch, report */                                                                \
    X(TRANSPORT_FAILED) /* epoch, error: its transport has failed; what it says next is void */    \
    X(RANK_STOP)   /* number (of the next one's transport); with an error, there is no next */     \
    X(RANK_FAILED) /* error; its last word */                                                      \
    X(RANK_JOINED) /* the first word of a new one in its place */                                  \
    /* scheduler to detokenizer */                                                                 \
    X(START)  /* request, which both may read until FINISH */                                      \
    X(TOKENS) /* step, with its labels */                                                          \
    X(FINISH) /* request, number (of cached tokens), error or NULL; exactly one for each ADMIT */  \
    /* detokenizer to scheduler */                                                                 \
    X(STOP)    /* id, number (of the choice): its text reached a stop string */                    \
    X(ABORT)   /* id: the request has failed */                                                    \
    X(RECYCLE) /* step: the reply to TOKENS */                                                     \
    /* host to detokenizer */                                                                      \
    X(READ) /* id: its event was taken, so the next may be posted */

enum message_kind {
#define X(name) MESSAGE_##name,
    MESSAGE_KINDS(X)
#undef X
};

/* One piece of the tokenizer's work on a request: one try at its prompt, or at its grammar. */
struct tokenizer_task {
    struct request *request;
    enum grammar_class class;
    uint32_t max_edges;         /* 0 for the prompt */
    struct render_limit *limit; /* on the prompt's render, or NULL */

    /* In the reply. */
    bool has_failed;   /* with the request's error */
    bool is_too_large; /* it failed at its limit, and may succeed under a higher one */
    const struct grammar *grammar;
    struct arena arena; /* the grammar's */
};

/* Where the KV of a preempted sequence waits in host memory. */
struct swap {
    uint32_t tokens; /* 0 if nothing does */
    uint32_t first_block;
};

enum block_request_kind {
    BLOCKS_RELEASE, /* commit, then give up the slot's blocks; no step in flight uses them */
    BLOCKS_DISCARD, /* give up `swap` */
    BLOCKS_GROW,    /* commit, then cover `wanted` */
    BLOCKS_ADMIT,   /* start a table from the prefix cache and `swap`, and cover `wanted` */
};

/* What one sequence asks of the KV manager. Counts but `drafts` are of tokens from position 0. */
struct block_request {
    enum block_request_kind kind;
    uint32_t slot;
    const int32_t *history;
    uint32_t committed; /* complete and finite, so fit for the prefix cache */
    uint32_t reusable;  /* the most that the prefix cache may supply */
    uint32_t wanted;
    bool is_long;         /* it takes those blocks a step at a time; see backfill.h */
    bool may_overcommit;  /* it may be admitted into blocks that long sequences will need later */
    uint32_t drafts;      /* after those, if blocks are idle; the reply may lower it */
    uint32_t planned;     /* those with KV written or under way; the reply may raise it */
    uint32_t first_block; /* in the reply: where its table starts in the plan */
    struct swap swap;
    struct prefix salt;
};

/* All that the scheduler has to say to the KV manager before one step. */
struct block_batch {
    struct step *step;
    struct block_request
        *requests; /* releases and discards, then growth, then admissions; seniors first */
    uint32_t request_count;
    uint32_t met_count;   /* in the reply: admissions stop at the first that does not fit */
    bool needs_admission; /* deny, rather than grant with nobody admitted */
};

/* The tokens that one sequence may draw next. Each slot has one. */
struct mask_request {
    struct mask_query query;
    struct owner owner;
    /* In MASKED: the mask is not made yet. The work so far is kept, and another MASK resumes it. */
    bool is_unfinished;
    struct sequence *sequence; /* whose it is while it is out, and otherwise NULL */
    uint32_t replica;
    struct mask_request *next; /* in the grammar actor's queue */
    struct error error;
};

struct message {
    enum message_kind kind;
    uint32_t number;
    troupe_id id; /* set whenever the message is about one request */
    union {
        struct request *request;
        struct tokenizer_task *task;
        struct stored_grammar *grammar;
        struct block_batch *batch;
        struct block_request *block_request;
        struct mask_request *mask_request;
        struct step *step;
        const struct pool_size *pool;
        const struct rank_report *report;
    };
    /* It lives as long as the request or rank that it is about. A coordinator's lasts until the
     * scheduler next replies KV_INVALIDATED. */
    const struct error *error;
    uint32_t epoch;
};
