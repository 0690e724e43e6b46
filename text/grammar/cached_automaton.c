/* Keeps the cursors. A trim copies what is still needed to a new automaton, and frees the old one
 * whole. */
#include "text/grammar/cached_automaton.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"

struct cached_automaton *cached_automaton_new(const struct grammar *grammar,
                                              const struct trie *trie,
                                              const troupe_allocator *allocator)
{
    size_t size = grammar_bytes(grammar);
    struct cached_automaton *cached = allocator_resize(allocator, NULL, 1, sizeof *cached + size);
    if (!cached)
        return NULL;
    cached->cursors = (struct buffer){.allocator = allocator};
    automaton_init(&cached->automaton, memcpy(cached + 1, grammar, size), trie->longest, allocator);
    if (!cached->automaton.store.failed)
        return cached;
    cached_automaton_free(cached);
    return NULL;
}

void cached_automaton_free(struct cached_automaton *cached)
{
    if (!cached)
        return;
    automaton_free(&cached->automaton);
    buffer_free(&cached->cursors);
    allocator_free(cached->cursors.allocator, cached);
}

size_t cached_automaton_bytes(const struct cached_automaton *cached)
{
    return sizeof *cached + automaton_bytes(&cached->automaton) + cached->cursors.capacity;
}

static int ids_compare(const void *first, const void *second)
{
    const struct cursor *a = first;
    const struct cursor *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

static int latest_first(const void *first, const void *second)
{
    const struct cursor *a = first;
    const struct cursor *b = second;
    return (a->last_use < b->last_use) - (a->last_use > b->last_use);
}

static void cursors_sort(struct buffer *cursors, int (*compare)(const void *, const void *))
{
    if (cursors->size)
        qsort(cursors->bytes, cursors->size / sizeof(struct cursor), sizeof(struct cursor),
              compare);
}

struct cursor *cursor_find(const struct cached_automaton *cached, uint64_t id)
{
    struct cursor key = {.id = id};
    size_t count = cached->cursors.size / sizeof key;
    return count ? bsearch(&key, cached->cursors.bytes, count, sizeof key, ids_compare) : NULL;
}

struct cursor *cursor_add(struct cached_automaton *cached, uint64_t highest_id)
{
    struct cursor *cursor = buffer_extend(&cached->cursors, sizeof *cursor);
    cached->automaton.store.failed |= !cursor;
    if (cursor)
        *cursor = (struct cursor){highest_id, .state = STATE_UNKNOWN};
    return cursor;
}

static void cursor_copy(struct cached_automaton *to, struct cached_automaton *from,
                        struct cursor cursor, const struct trie *trie)
{
    if (cursor.state != STATE_UNKNOWN)
        cursor.state = mask_state_copy(&to->automaton, &from->automaton, cursor.state, trie);
    to->automaton.store.failed |= !buffer_append(&to->cursors, &cursor, sizeof cursor);
}

bool cached_automaton_trim(struct cached_automaton *cached, const struct trie *trie, uint64_t first,
                           size_t max_bytes)
{
    const troupe_allocator *allocator = cached->cursors.allocator;
    struct cached_automaton kept = {.cursors.allocator = allocator};
    automaton_init(&kept.automaton, cached->automaton.grammar, trie->longest, allocator);
    kept.automaton.is_relaxed = cached->automaton.is_relaxed;
    const struct cursor *pinned = cursor_find(cached, first);
    if (pinned && !kept.automaton.store.failed)
        cursor_copy(&kept, cached, *pinned, trie);
    cursors_sort(&cached->cursors, latest_first);
    const struct cursor *cursors = (const struct cursor *)cached->cursors.bytes;
    for (size_t i = 0; i < cached->cursors.size / sizeof *cursors && !kept.automaton.store.failed &&
                       cached_automaton_bytes(&kept) < max_bytes;
         i++) {
        if (cursors[i].id != first)
            cursor_copy(&kept, cached, cursors[i], trie);
    }
    cursors_sort(&kept.cursors, ids_compare);
    automaton_free(&cached->automaton);
    buffer_free(&cached->cursors);
    *cached = kept;
    return !kept.automaton.store.failed;
}

enum mask_outcome cursor_advance(struct cached_automaton *cached, struct cursor *cursor,
                                 const struct trie *trie, const int32_t *tokens, uint32_t count,
                                 uint64_t work_end, struct error *error)
{
    struct automaton *a = &cached->automaton;
    if (cursor->state == STATE_UNKNOWN && !automaton_start(a, &cursor->state, error))
        return MASK_FAILED;
    for (; cursor->token_count < count; cursor->token_count++, cursor->byte_count = 0) {
        size_t size;
        const uint8_t *bytes = trie_spelling(trie, tokens[cursor->token_count], &size);
        while (cursor->byte_count < size) {
            if (!automaton_move(a, &cursor->state, bytes[cursor->byte_count], error))
                return MASK_FAILED;
            cursor->byte_count++;
            if (a->store.work >= work_end)
                return MASK_UNFINISHED;
        }
    }
    return MASK_MADE;
}
