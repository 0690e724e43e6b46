/* Each key has a search tree of its records, and a list of those that no stored record continues.
 * Evicting any other record would free nothing, so a chain is evicted from its end. */
#include "cli/api/responses/store.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct key_store {
    void *tree;
    TAILQ_HEAD(, record) chain_ends; /* the least recently used first */
    size_t bytes;
};

struct response_store {
    pthread_mutex_t lock;
    struct store_figures figures;
    uint64_t clock; /* counts uses */
    uint32_t key_count;
    struct key_store keys[];
};

static int id_compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

struct response_store *response_store_create(size_t limit, uint32_t key_count)
{
    struct response_store *store = alloc_zeroed(1, sizeof *store + key_count * sizeof *store->keys);
    pthread_mutex_init(&store->lock, NULL);
    store->figures.limit = limit;
    store->key_count = key_count;
    for (uint32_t i = 0; i < key_count; i++)
        TAILQ_INIT(&store->keys[i].chain_ends);
    return store;
}

/* Also stores again any records before it that left while its response was being generated. */
static void chain_insert(struct response_store *store, struct key_store *own, struct record *record)
{
    record->used_at = ++store->clock;
    TAILQ_INSERT_TAIL(&own->chain_ends, record, link);
    for (; record && !record->is_stored; record = record->previous) {
        alloc_check(tsearch(record_retain(record), &own->tree, id_compare));
        record->is_stored = true;
        own->bytes += record_bytes(record);
        store->figures.bytes += record_bytes(record);
        struct record *previous = record->previous;
        if (previous && previous->stored_successors++ == 0 && previous->is_stored)
            TAILQ_REMOVE(&own->chain_ends, previous, link);
    }
}

/* Removes the end of a chain, and the deleted records that only it needed. */
static void chain_end_remove(struct response_store *store, struct key_store *own,
                             struct record *record)
{
    TAILQ_REMOVE(&own->chain_ends, record, link);
    uint64_t used_at = record->is_deleted ? 0 : record->used_at;
    do {
        struct record *previous = record->previous;
        tdelete(record, &own->tree, id_compare);
        record->is_stored = false;
        own->bytes -= record_bytes(record);
        store->figures.bytes -= record_bytes(record);
        bool is_new_end = previous && --previous->stored_successors == 0;
        record_release(record);
        record = is_new_end ? previous : NULL;
    } while (record && record->is_deleted);
    if (record && record->used_at > used_at)
        TAILQ_INSERT_TAIL(&own->chain_ends, record, link);
    else if (record)
        TAILQ_INSERT_HEAD(&own->chain_ends, record, link);
}

void response_store_destroy(struct response_store *store)
{
    if (!store)
        return;
    for (struct key_store *own = store->keys; own < store->keys + store->key_count; own++) {
        while (!TAILQ_EMPTY(&own->chain_ends))
            chain_end_remove(store, own, TAILQ_FIRST(&own->chain_ends));
    }
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static size_t share_of(const struct response_store *store)
{
    return store->figures.limit / store->key_count;
}

/* The most that a key could hold, if the others kept only their shares. */
static size_t room_of(const struct response_store *store, uint32_t key)
{
    size_t room = store->figures.limit;
    for (uint32_t i = 0; i < store->key_count; i++)
        room -= i == key ? 0 : MIN(store->keys[i].bytes, share_of(store));
    return room;
}

/* The end of a chain that was used least recently, other than `kept`. */
static struct record *oldest_of(const struct key_store *own, const struct record *kept)
{
    struct record *oldest = TAILQ_FIRST(&own->chain_ends);
    return oldest == kept ? TAILQ_NEXT(oldest, link) : oldest;
}

/* Evicts from the key that holds the most. The chain of `kept` fits the room of its key, so while
 * the store is too full, some key over its share has another record. */
static void limit_enforce(struct response_store *store, const struct record *kept)
{
    while (store->figures.bytes > store->figures.limit) {
        struct key_store *largest = NULL;
        for (struct key_store *own = store->keys; own < store->keys + store->key_count; own++) {
            if (own->bytes > share_of(store) && oldest_of(own, kept) &&
                (!largest || own->bytes > largest->bytes))
                largest = own;
        }
        if (!largest)
            abort();
        chain_end_remove(store, largest, oldest_of(largest, kept));
        store->figures.evictions++;
    }
}

bool response_store_add(struct response_store *store, uint32_t key, struct record *record)
{
    record_trim(record);
    record->chain_bytes =
        record_bytes(record) + (record->previous ? record->previous->chain_bytes : 0);
    pthread_mutex_lock(&store->lock);
    bool fits = record->chain_bytes <= room_of(store, key);
    if (fits) {
        chain_insert(store, &store->keys[key], record);
        limit_enforce(store, record);
    }
    pthread_mutex_unlock(&store->lock);
    return fits;
}

static struct record *record_of(struct key_store *own, const char *id)
{
    if (strncmp(id, RESPONSE_PREFIX, strlen(RESPONSE_PREFIX)) != 0)
        return NULL;
    struct record **found = tfind(id + strlen(RESPONSE_PREFIX), &own->tree, id_compare);
    return found && !(*found)->is_deleted ? *found : NULL;
}

struct record *response_store_find(struct response_store *store, uint32_t key, const char *id)
{
    struct key_store *own = &store->keys[key];
    pthread_mutex_lock(&store->lock);
    struct record *record = record_of(own, id);
    if (record)
        record_retain(record)->used_at = ++store->clock;
    if (record && record->stored_successors == 0) {
        TAILQ_REMOVE(&own->chain_ends, record, link);
        TAILQ_INSERT_TAIL(&own->chain_ends, record, link);
    }
    pthread_mutex_unlock(&store->lock);
    return record;
}

bool response_store_delete(struct response_store *store, uint32_t key, const char *id)
{
    struct key_store *own = &store->keys[key];
    pthread_mutex_lock(&store->lock);
    struct record *record = record_of(own, id);
    bool is_found = record;
    if (is_found)
        record->is_deleted = true;
    if (is_found && record->stored_successors == 0)
        chain_end_remove(store, own, record);
    pthread_mutex_unlock(&store->lock);
    return is_found;
}

struct store_figures response_store_figures(struct response_store *store)
{
    pthread_mutex_lock(&store->lock);
    struct store_figures figures = store->figures;
    pthread_mutex_unlock(&store->lock);
    return figures;
}

bool fail_not_stored(struct failure *failure, const char *field, const char *id)
{
    return fail_field(failure, field,
                      "\"%.80s\" was not found for this API key. A response is kept only if it was "
                      "stored, and only until it is deleted, --response-memory is full, or the "
                      "server stops. Send the whole conversation as input",
                      id);
}
