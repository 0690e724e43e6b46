/* The responses that later requests may name, in a bounded amount of memory. Any thread may call.
 * Always: an API key finds only its own responses.
 * Always: a key that holds no more than an equal share of the limit loses nothing to another key.
 * Always: the records before a stored record are stored too, and each is counted once. */
#pragma once

#include "cli/api/responses/record.h"

struct response_store;

struct store_figures {
    size_t bytes;
    size_t limit;
    uint64_t evictions;
};

struct response_store *response_store_create(size_t limit, uint32_t key_count);
/* Accepts NULL. */
void response_store_destroy(struct response_store *store);

/* Stores a complete record, and evicts others until it fits. False if its chain is larger than the
 * key could hold, and nothing is evicted then. */
bool response_store_add(struct response_store *store, uint32_t key, struct record *record);
/* The caller releases the result, which is NULL if there is no such response. */
struct record *response_store_find(struct response_store *store, uint32_t key, const char *id);
/* A response that others continue can no longer be found, but stays in their conversations. */
bool response_store_delete(struct response_store *store, uint32_t key, const char *id);
struct store_figures response_store_figures(struct response_store *store);

/* Says why a response or an item was not found. Returns false. */
bool fail_not_stored(struct failure *failure, const char *field, const char *id);
