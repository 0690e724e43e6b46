/* A chained hash table. Its keys are cryptographic, so no request can get another's grammar. */
#include "actors/grammar_store.h"

#include <sodium.h>
#include <string.h>

#include "text/reply_grammar.h"

bool grammar_store_init(struct grammar_store *store, struct arena *arena, uint32_t most_grammars)
{
    store->buckets = arena_new(arena, most_grammars, sizeof *store->buckets);
    store->bucket_count = store->buckets ? most_grammars : 0;
    return store->buckets;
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

/* Of all that the grammar depends on: the request's fields, and the style that its prompt gave. */
static struct digest key_of(const struct request *request)
{
    const struct reply_style *style = &request->style;
    const struct digest *fields = &request->list->form_digest;
    const uint8_t facts[] = {(uint8_t)style->reasoning, style->tool_names != NULL,
                             style->is_single_call, style->strips_space};
    struct digest key;
    crypto_generichash(key.bytes, sizeof key.bytes, facts, sizeof facts, fields->bytes,
                       sizeof fields->bytes);
    return key;
}

/* What points to the grammar, or to NULL if it is not stored. */
static struct stored_grammar **link_find(const struct grammar_store *store,
                                         const struct digest *key)
{
    uint32_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    struct stored_grammar **link = &store->buckets[hash % store->bucket_count];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next;
    return link;
}

struct stored_grammar *stored_grammar_new(const struct request *request, enum grammar_class class,
                                          uint32_t most_edges, struct error *error)
{
    struct arena arena = {.allocator = request->arena.allocator};
    const struct grammar *grammar =
        reply_grammar_make(&request->style, &request->asked, most_edges, &arena, error);
    struct stored_grammar *made = grammar ? arena_new(&arena, 1, sizeof *made) : NULL;
    if (made) {
        *made = (struct stored_grammar){key_of(request), grammar, class, .arena = arena};
        return made;
    }
    if (grammar)
        *error = error_out_of_memory;
    arena_free(&arena);
    return NULL;
}

struct stored_grammar *grammar_store_find(const struct grammar_store *store,
                                          const struct request *request)
{
    struct digest key = key_of(request);
    return *link_find(store, &key);
}

struct stored_grammar *grammar_store_add(struct grammar_store *store, struct stored_grammar *made)
{
    struct stored_grammar **link = link_find(store, &made->key);
    if (*link) {
        arena_free(&made->arena);
    } else {
        *link = made;
        store->bytes[made->class] += made->arena.total_bytes;
    }
    (*link)->holders++;
    return *link;
}

void grammar_store_release(struct grammar_store *store, struct stored_grammar *stored)
{
    if (--stored->holders > 0)
        return;
    *link_find(store, &stored->key) = stored->next;
    store->bytes[stored->class] -= stored->arena.total_bytes;
    arena_free(&stored->arena);
}
