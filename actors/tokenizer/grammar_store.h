/* The grammars of the requests in flight. Each is stored once, however many use it, and its bytes
 * count in full for each tenant that does. A request waits for its entry, and then holds it. */
#pragma once

#include "actors/messages/request.h"
#include "actors/tokenizer/tenant_counts.h"

/* A grammar is compiled under the limit of each class in turn, until one allows it. */
enum grammar_class {
    GRAMMAR_SMALL,
    GRAMMAR_MEDIUM,
    GRAMMAR_LARGE,
    GRAMMAR_CLASSES,
};

struct stored_grammar {
    struct digest key;
    const struct grammar *grammar; /* NULL unless it has holders */
    enum grammar_class class;
    uint32_t holders;
    uint32_t waiters;

    /* What failed compiles have shown, so that no other request repeats them. */
    uint32_t too_few_edges;
    const struct error *error; /* why it can never be compiled, or NULL */

    struct stored_grammar *next; /* in its bucket, or among the free */
    struct arena arena;          /* of the grammar or the error */
};

struct grammar_store {
    struct stored_grammar **buckets;
    uint32_t bucket_count;
    struct stored_grammar *free;
    size_t bytes[GRAMMAR_CLASSES];
    uint32_t tenants[GRAMMAR_CLASSES]; /* that hold any */
    /* A tenant's holders of each stored grammar, and its bytes under each element of `bytes`. */
    struct tenant_counts counts;
};

/* At most `max_requests` may wait or hold at once. */
bool grammar_store_init(struct grammar_store *store, struct arena *arena, uint32_t max_requests);
/* Accepts one that is zeroed. */
void grammar_store_free(struct grammar_store *store);

/* Makes the request a waiter of its grammar's entry, which may be new. */
struct stored_grammar *grammar_store_join(struct grammar_store *store,
                                          const struct request *request);
void grammar_store_leave(struct grammar_store *store, struct stored_grammar *stored);

/* Takes the arena, and frees it if the entry has its grammar already. A holder must follow. */
void grammar_store_put(struct grammar_store *store, struct stored_grammar *stored,
                       enum grammar_class class, const struct grammar *grammar, struct arena arena);
/* Keeps a copy of the error, if there is memory for one. */
void stored_grammar_fail(struct stored_grammar *stored, const struct error *error);

void grammar_store_hold(struct grammar_store *store, struct stored_grammar *stored,
                        uint64_t tenant);
void grammar_store_release(struct grammar_store *store, struct stored_grammar *stored,
                           uint64_t tenant);
size_t grammar_store_tenant_bytes(const struct grammar_store *store, enum grammar_class class,
                                  uint64_t tenant);
