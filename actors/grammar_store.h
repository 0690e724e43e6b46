/* The compiled grammars of the requests in flight. Each is stored once, however many use it. */
#pragma once

#include "actors/request.h"

/* A grammar is compiled under the limit of each class in turn, until one allows it. */
enum grammar_class {
    GRAMMAR_SMALL,
    GRAMMAR_MEDIUM,
    GRAMMAR_LARGE,
    GRAMMAR_CLASSES,
};

struct stored_grammar {
    struct digest key;
    const struct grammar *grammar;
    enum grammar_class class;
    uint32_t holders;
    struct stored_grammar *next; /* in its bucket */
    struct arena arena;
};

struct grammar_store {
    struct stored_grammar **buckets;
    uint32_t bucket_count;
    size_t bytes[GRAMMAR_CLASSES];
};

bool grammar_store_init(struct grammar_store *store, struct arena *arena, uint32_t most_grammars);
/* Accepts one that is zeroed. */
void grammar_store_free(struct grammar_store *store);

/* Compiles a request's grammar, without a store, so any thread may. NULL on failure. */
struct stored_grammar *stored_grammar_new(const struct request *request, enum grammar_class class,
                                          uint32_t most_edges, struct error *error);

/* NULL if it is not stored. To keep it, add one to its holders. */
struct stored_grammar *grammar_store_find(const struct grammar_store *store,
                                          const struct request *request);
/* Takes a new grammar, and frees it if its like is stored. The caller holds the one returned. */
struct stored_grammar *grammar_store_add(struct grammar_store *store, struct stored_grammar *made);
void grammar_store_release(struct grammar_store *store, struct stored_grammar *stored);
