/* The scheduler's table of the requests between TOKENIZED and FINISH, on all replicas. */
#pragma once

#include "actors/scheduler/sequence.h"

/* The scheduler's own, mutable state for one request, with its sequences. */
struct request_state {
    struct request *request; /* NULL once FINISH is sent */
    struct request_table *table;
    struct run_queue *queue; /* of the replica that has all of its sequences */
    struct fair_node *flow;  /* in that queue, until its last sequence ends */
    bool was_rebalanced;     /* moved off a full replica; only once, so that it cannot starve */
    uint64_t tenant;
    uint32_t prompt_count;
    uint32_t max_length;              /* of a history */
    uint32_t prompt_logprobs_planned; /* all of them, if none are wanted */
    uint32_t max_cached;              /* how many tokens of a history may enter the prefix cache */
    uint32_t cached_tokens;
    uint64_t first_run_ns; /* this and the next are CLOCK_NEVER until then */
    uint64_t first_token_ns;
    uint32_t choices;
    uint32_t live_sequences; /* those that have not ended */
    uint32_t references;     /* one for each sequence that is not freed, and one until FINISH */
    bool has_grammar;
    uint32_t masks_in_flight; /* the grammar actor may be reading the request, so FINISH waits */
    const struct error *error;
    bool owns_error;           /* it is allocated, and goes to the detokenizer with FINISH */
    struct heap_node deadline; /* its key.major is the time at which the request times out */
    bool has_deadline;         /* `deadline` is in the table's heap */
    struct request_state *next_finishing;
    struct sequence sequences[];
};

struct request_table {
    const troupe_allocator *allocator;
    const struct limits *limits;
    struct request_state **requests; /* by request index */
    struct heap deadlines;
    struct fair_node_table fair_nodes;
    uint64_t now_ns;                 /* when the scheduler last woke */
    struct request_state *finishing; /* requests whose sequences have all ended, until FINISH */
    uint64_t sequences_added;
};

bool request_table_init(struct request_table *table, struct arena *arena,
                        const struct limits *limits);

/* The new request must then be added to a run queue. NULL if memory ran out. */
struct request_state *request_table_add(struct request_table *table, struct request *request);
/* NULL if the request has finished, or has not arrived yet. */
struct request_state *request_table_find(const struct request_table *table, troupe_id id);
/* Puts a request in `finishing`, once its last sequence has ended. */
void request_table_begin_finish(struct request_state *state);
/* Removes a request that was taken from `finishing`. */
void request_table_remove(struct request_state *state);

/* Does nothing if the request has no timeout, or if its timeout has started. */
void request_state_start_timeout(struct request_state *state, uint64_t from_ns);
/* The times of a request that ends now. */
troupe_timing request_state_timing(const struct request_state *state);
/* The last reference frees the state. */
void request_state_unref(struct request_state *state);
