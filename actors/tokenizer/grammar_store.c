/* A chained hash table. Its keys are cryptographic hashes, so no request can get a wrong grammar.
 */
#include "actors/tokenizer/grammar_store.h"

#include <sodium.h>
#include <string.h>

bool grammar_store_init(struct grammar_store *store, struct arena *arena, uint32_t max_requests)
{
    struct stored_grammar *entries = arena_new(arena, max_requests, sizeof *entries);
    store->buckets = arena_new(arena, max_requests, sizeof *store->buckets);
    if (arena->failed)
        return false;
    store->bucket_count = max_requests;
    for (uint32_t i = 0; i < max_requests; i++) {
        entries[i].next = store->free;
        store->free = &entries[i];
    }
    return count_table_init(&store->counts, arena, 2 * (size_t)max_requests,
                            sizeof(struct count_entry));
}

void grammar_store_free(struct grammar_store *store)
{
    for (uint32_t i = 0; i < store->bucket_count; i++) {
        for (struct stored_grammar *stored; (stored = store->buckets[i]);) {
            store->buckets[i] = stored->next;
            arena_free(&stored->arena);
        }
    }
}

/* Hashes all that a grammar depends on: the request's fields, and its reply style. */
static struct digest key_of(const struct request *request)
{
    const struct reply_style *style = &request->style;
    const struct digest *fields = &request->list->grammar_digest;
    const uint8_t facts[] = {(uint8_t)style->reasoning, style->tool_names != NULL,
                             style->is_single_call,     style->strips_space,
                             style->may_lack_end,       style->keeps_markup};
    struct digest key;
    crypto_generichash(key.bytes, sizeof key.bytes, facts, sizeof facts, fields->bytes,
                       sizeof fields->bytes);
    return key;
}

/* The pointer that leads to the entry. That pointer is NULL if there is no such entry. */
static struct stored_grammar **pointer_find(const struct grammar_store *store,
                                            const struct digest *key)
{
    uint32_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    struct stored_grammar **pointer = &store->buckets[hash % store->bucket_count];
    while (*pointer && memcmp(&(*pointer)->key, key, sizeof *key) != 0)
        pointer = &(*pointer)->next;
    return pointer;
}

struct stored_grammar *grammar_store_join(struct grammar_store *store,
                                          const struct request *request)
{
    struct digest key = key_of(request);
    struct stored_grammar **pointer = pointer_find(store, &key);
    if (!*pointer) {
        *pointer = store->free;
        store->free = store->free->next;
        **pointer = (struct stored_grammar){key, .arena.allocator = request->arena.allocator};
    }
    (*pointer)->waiters++;
    return *pointer;
}

static void entry_drop_if_unused(struct grammar_store *store, struct stored_grammar *stored)
{
    if (stored->waiters > 0 || stored->holders > 0)
        return;
    *pointer_find(store, &stored->key) = stored->next;
    arena_free(&stored->arena);
    stored->next = store->free;
    store->free = stored;
}

void grammar_store_leave(struct grammar_store *store, struct stored_grammar *stored)
{
    stored->waiters--;
    entry_drop_if_unused(store, stored);
}

void grammar_store_put(struct grammar_store *store, struct stored_grammar *stored,
                       enum grammar_class class, const struct grammar *grammar, struct arena arena)
{
    if (stored->grammar) {
        arena_free(&arena);
        return;
    }
    stored->grammar = grammar;
    stored->class = class;
    stored->arena = arena;
    store->bytes[class] += arena.total_bytes;
}

void stored_grammar_fail(struct stored_grammar *stored, const struct error *error)
{
    if (!stored->error)
        stored->error = arena_copy(&stored->arena, error, sizeof *error);
}

void grammar_store_hold(struct grammar_store *store, struct stored_grammar *stored, uint64_t tenant)
{
    stored->holders++;
    if (count_table_add(&store->counts, tenant, stored, 1)->count > 1)
        return;
    size_t bytes = stored->arena.total_bytes;
    size_t *class_bytes = &store->bytes[stored->class];
    bool is_new = count_table_add(&store->counts, tenant, class_bytes, bytes)->count == bytes;
    store->tenants[stored->class] += is_new;
}

/* Waiters do not keep a grammar alive, since they may be waiting for the room that it takes. */
void grammar_store_release(struct grammar_store *store, struct stored_grammar *stored,
                           uint64_t tenant)
{
    size_t *class_bytes = &store->bytes[stored->class];
    if (count_table_subtract(&store->counts, tenant, stored, 1))
        store->tenants[stored->class] -=
            count_table_subtract(&store->counts, tenant, class_bytes, stored->arena.total_bytes);
    if (--stored->holders > 0)
        return;
    *class_bytes -= stored->arena.total_bytes;
    stored->grammar = NULL;
    arena_free(&stored->arena);
    entry_drop_if_unused(store, stored);
}

size_t grammar_store_tenant_bytes(const struct grammar_store *store, enum grammar_class class,
                                  uint64_t tenant)
{
    return count_table_get(&store->counts, tenant, &store->bytes[class]);
}
