/* Tokenizer: turns each request's input into tokens and its schema into a grammar, and refuses
 * requests that can never run. It is the sole owner of the compiled grammars.
 *
 * In:     SUBMIT, CANCEL, TASK_DONE, GRAMMAR_RELEASE.
 * Out:    TOKENIZED, TASK.
 * Always: one TOKENIZED for each SUBMIT. The tokenizer does only short tasks itself. Tenants and
 *         flows take turns, and no task begins for a request known to be cancelled or timed out. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/scheduler/policy/fair_queue.h"
#include "actors/tokenizer/grammar_store.h"

/* The queues that a request may wait in. The tokenize worker serves all but the first. */
enum task_queue {
    QUEUE_SHORT,
    QUEUE_LONG_INPUT,
    QUEUE_MEDIUM_GRAMMAR,
    QUEUE_LARGE_GRAMMAR,
    TASK_QUEUES,
    QUEUE_NONE = TASK_QUEUES,
};

struct tokenizer_limits {
    size_t short_bytes; /* the largest input or schema that the tokenizer does itself */
    uint32_t class_edges[GRAMMAR_CLASSES];
    size_t class_bytes;  /* the memory for the grammars of one class */
    uint32_t tiny_edges; /* of a grammar that is compiled however full the store is */
};

/* A request between its SUBMIT and its TOKENIZED. */
struct pending_request {
    struct request *request; /* or NULL */
    struct fair_node *flow;  /* in the queue where it waits; NULL while its task runs */
    enum task_queue queue;
    struct stored_grammar *stored; /* the grammar that it waits for, or NULL */
    struct fair_entry entry;
    struct heap_node deadline;
    const struct error *refusal; /* a cancel or timeout that came during its long task */
    bool has_deadline;           /* `deadline` is in the heap */
};

/* A request's use of a grammar, from its TOKENIZED until its GRAMMAR_RELEASE. */
struct grammar_use {
    struct stored_grammar *stored;
    uint64_t tenant;
};

struct tokenizer_channels {
    struct channel *from_host;
    struct channel *from_scheduler;
    struct channel *from_tokenize_worker;
    struct channel *to_scheduler;
    struct channel *to_tokenize_worker;
};

struct tokenizer_actor {
    const struct actor_config *config;
    struct tokenizer_channels channels;
    struct tokenizer_limits limits;
    struct pending_request *pending; /* by request index, like the next */
    struct grammar_use *grammar_uses;
    struct fair_node queues[TASK_QUEUES];
    struct fair_node_table fair_nodes;
    struct heap deadlines;
    uint64_t submits;
    struct tokenizer_task long_task; /* its request is NULL while the tokenize worker is idle */
    struct grammar_store grammars;
};

bool tokenizer_actor_init(struct tokenizer_actor *tokenizer, const struct actor_config *config,
                          struct tokenizer_channels channels, struct arena *arena);
/* Call it once the threads have stopped. Accepts a zeroed tokenizer. */
void tokenizer_actor_free(struct tokenizer_actor *tokenizer);
uint64_t tokenizer_actor_run_once(void *actor, uint64_t now_ns);
