/* Tokenizer: turns each request's input into tokens and any schema into a grammar, and refuses
 * those that can never run. Sole owner of the compiled grammars.
 * In: SUBMIT, CANCEL, TASK_DONE, RELEASE.  Out: TASK; one ADMIT for each SUBMIT.
 * Always: it does only short tasks itself, tenants and flows take turns, and no task is begun for a
 * request that it knows to be cancelled or out of time. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/scheduler/policy/fair_queue.h"

/* The queues that a request may wait in. The worker serves all but the first. */
enum task_queue {
    QUEUE_SHORT,
    QUEUE_LONG_INPUT,
    QUEUE_MEDIUM_GRAMMAR,
    QUEUE_LARGE_GRAMMAR,
    TASK_QUEUES,
};

struct tokenizer_limits {
    size_t short_bytes; /* of input or schema, that the tokenizer reads itself */
    uint32_t class_edges[GRAMMAR_CLASSES];
    size_t class_bytes;  /* which the tenants that hold grammars of a class share */
    uint32_t tiny_edges; /* of a grammar that is compiled however full the store is */
};

/* A request between its SUBMIT and its ADMIT. */
struct pending_request {
    struct request *request; /* or NULL */
    struct share *flow;      /* in the lane where it waits; NULL while its task runs */
    enum task_queue queue;
    struct stored_grammar *stored; /* that it waits for, once it has its prompt; or NULL */
    struct fair_entry entry;
    struct heap_node deadline;
    const struct error *refusal; /* that came while the worker had it */
    bool has_deadline;           /* in the heap */
};

struct tokenizer_actor {
    const struct actor_config *config;
    struct channel *from_host;
    struct channel *from_scheduler;
    struct channel *from_worker;
    struct channel *to_scheduler;
    struct channel *to_worker;

    struct tokenizer_limits limits;
    struct pending_request *pending; /* by place */
    uint64_t *holder_tenants;        /* by place, from an ADMIT with a grammar until its RELEASE */
    struct share queues[TASK_QUEUES];
    struct share_table shares;
    struct heap deadlines;
    uint64_t submits;
    struct tokenizer_task worker_task; /* its request is NULL while the worker is idle */
    struct grammar_store grammars;
};

bool tokenizer_actor_init(struct tokenizer_actor *tokenizer, struct arena *arena);
/* Once the threads have stopped. Accepts one that is zeroed. */
void tokenizer_actor_free(struct tokenizer_actor *tokenizer);
uint64_t tokenizer_actor_run_once(void *state, uint64_t now_ns);
