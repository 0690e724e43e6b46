/* What the scheduler asks of the KV manager, for one sequence and for one step. */
#pragma once

#include "actors/messages/step.h"
#include "memory/prefix_index.h"

/* The KV of a preempted sequence, in CPU memory. */
struct swap {
    uint32_t tokens;     /* 0 if nothing is swapped out */
    uint32_t chain_head; /* the first of its linked swap blocks */
};

enum block_request_kind {
    BLOCKS_RELEASE,   /* free the slot's blocks, which no step in flight uses */
    BLOCKS_FREE_SWAP, /* free `swap` */
    BLOCKS_GROW,      /* give a running sequence the blocks for its next step */
    BLOCKS_ADMIT,     /* give a new sequence its tables, from the prefix cache if it can */
    BLOCKS_PROBE,     /* only say whether a sequence that lost its KV would fit; last in a batch */
};

/* All token counts but `drafts` are from position 0. */
struct block_request {
    enum block_request_kind kind;
    uint32_t slot;
    const int32_t *history; /* the sequence's tokens */
    uint32_t planned;       /* tokens with KV written or in flight; a prefix hit raises it */
    uint32_t settled;   /* no step will start before this, even if a draw in flight is discarded */
    uint32_t committed; /* tokens that may be published: their KV gave finite logits */
    uint32_t max_prefix_hit; /* the most tokens that the prefix cache may supply */
    uint32_t target_length;  /* the length that the sequence must be able to reach */
    uint32_t drafts;         /* tokens after that, if blocks are idle; the reply may lower it */
    bool is_long;            /* allocate blocks a step at a time; see backfill.h */
    struct swap swap;

    /* For a sequence that has no tables yet. */
    bool may_overcommit; /* admit it even into blocks that long sequences will need later */
    uint32_t max_cached; /* the most tokens that may ever enter the prefix cache */
    struct prefix salt;  /* the empty prefix, from which its lookups in the prefix cache start */

    /* In GRANTED. */
    uint32_t table_capacity; /* in tokens; the step may not go beyond it */
    uint32_t table_offset;   /* where the tables start in the plan */
};

/* The block requests of one step. The KV manager takes them in order, until one does not fit. */
struct block_batch {
    struct step *step;
    struct block_request *requests; /* releases, then growth from the oldest, then admissions */
    uint32_t request_count;
    uint32_t met_count;        /* in the reply */
    bool deny_unless_admitted; /* reply DENIED unless an admission or a probe fits */
};
