/* A place is a node and a stack, and a stack is a node to return to and the stack below that.
 * Stacks and sets of places are interned, so that equal ones share their moves and masks. */
#include "text/grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/interner.h"

#define STATE_UNKNOWN UINT32_MAX

enum {
    STACK_EMPTY = 0,
    MOST_PLACES = 1 << 14, /* met in one move */
    SEEN_CELLS = 2 * MOST_PLACES,
    MOST_BYTES = 256 << 20,
};

struct place {
    uint32_t node;
    uint32_t stack;
};

struct state_notes {
    uint32_t *moves; /* by byte */
    uint32_t *mask;
};

/* The places of one move. Cells from earlier moves have an older stamp. */
struct gathering {
    struct place places[MOST_PLACES];
    uint32_t count;
    uint32_t stamp;
    struct {
        uint32_t stamp;
        uint32_t index;
    } seen[SEEN_CELLS];
    bool has_overflowed;
};

struct automaton {
    struct arena arena; /* holds the automaton too */
    const struct grammar *grammar;
    struct interner stacks;
    struct interner states;
    struct buffer notes;
    struct gathering *gathering;
};

struct automaton *automaton_new(const struct grammar *grammar, const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    struct automaton *a = arena_new(&arena, 1, sizeof *a);
    const struct grammar *copy = arena_copy(&arena, grammar, grammar_bytes(grammar));
    struct gathering *gathering = arena_new(&arena, 1, sizeof *gathering);
    if (!a || arena.failed) {
        arena_free(&arena);
        return NULL;
    }
    *a = (struct automaton){arena,
                            copy,
                            interner_empty(allocator),
                            interner_empty(allocator),
                            {.allocator = allocator},
                            gathering};
    return a;
}

void automaton_free(struct automaton *a)
{
    if (!a)
        return;
    interner_free(&a->stacks);
    interner_free(&a->states);
    buffer_free(&a->notes);
    arena_free(&a->arena);
}

const struct grammar *automaton_grammar(const struct automaton *a)
{
    return a->grammar;
}

size_t automaton_bytes(const struct automaton *a)
{
    return a->arena.total_bytes + interner_bytes(&a->stacks) + interner_bytes(&a->states) +
           a->notes.capacity;
}

static struct state_notes *notes_of(const struct automaton *a, uint32_t state)
{
    return (struct state_notes *)a->notes.bytes + state;
}

/* ---- Moves ---- */

static void gathering_begin(struct gathering *g)
{
    g->count = 0;
    if (++g->stamp == 0) {
        memset(g->seen, 0, sizeof g->seen);
        g->stamp = 1;
    }
}

static void place_gather(struct gathering *g, struct place place)
{
    uint32_t at = (place.node * 0x9E3779B1U + place.stack * 0x85EBCA6BU) >> 16;
    for (; g->seen[at %= SEEN_CELLS].stamp == g->stamp; at++) {
        if (memcmp(&g->places[g->seen[at].index], &place, sizeof place) == 0)
            return;
    }
    g->has_overflowed |= g->count == MOST_PLACES;
    if (g->has_overflowed)
        return;
    g->seen[at].stamp = g->stamp;
    g->seen[at].index = g->count;
    g->places[g->count++] = place;
}

/* A call at the end of a rule has nothing of its own to return to. */
static bool call_gather(struct automaton *a, const struct grammar_edge *edge, uint32_t stack)
{
    struct place back = {edge->to, stack};
    if (edge->to != GRAMMAR_END) {
        if (!interner_add(&a->stacks, &back, sizeof back, &stack))
            return false;
        stack++;
    }
    place_gather(a->gathering, (struct place){edge->rule, stack});
    return true;
}

/* Gathers where a place leads without a byte. Only one that takes a byte, or ends all, `matters`.
 */
static bool place_spread(struct automaton *a, struct place place, bool *matters)
{
    const struct grammar *grammar = a->grammar;
    *matters = place.node == GRAMMAR_END && place.stack == STACK_EMPTY;
    if (place.node == GRAMMAR_END && place.stack != STACK_EMPTY)
        place_gather(a->gathering, *(const struct place *)interner_key(&a->stacks, place.stack - 1,
                                                                       &(size_t){0}));
    for (uint32_t i = grammar->first_edges[place.node]; i < grammar->first_edges[place.node + 1];
         i++) {
        const struct grammar_edge *edge = &grammar_edges(grammar)[i];
        if (edge->kind == EDGE_BYTES)
            *matters = true;
        else if (edge->kind == EDGE_SKIP)
            place_gather(a->gathering, (struct place){edge->to, place.stack});
        else if (!call_gather(a, edge, place.stack))
            return false;
    }
    return true;
}

static int places_compare(const void *first, const void *second)
{
    const struct place *a = first;
    const struct place *b = second;
    return a->node != b->node ? (a->node > b->node) - (a->node < b->node)
                              : (a->stack > b->stack) - (a->stack < b->stack);
}

static bool state_intern(struct automaton *a, const struct place *places, size_t count,
                         uint32_t *state)
{
    return interner_add(&a->states, places, count * sizeof *places, state) &&
           (*state < a->notes.size / sizeof(struct state_notes) ||
            buffer_append(&a->notes, &(struct state_notes){0}, sizeof(struct state_notes)));
}

/* Makes a state of the places that were gathered, and all that they lead to. */
static bool gathering_end(struct automaton *a, uint32_t *state, struct error *error)
{
    struct gathering *g = a->gathering;
    bool matters[MOST_PLACES];
    for (uint32_t i = 0; i < g->count; i++) {
        if (!place_spread(a, g->places[i], &matters[i]))
            return error_no_memory(error);
    }
    if (g->has_overflowed || automaton_bytes(a) > MOST_BYTES)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "the output matches its schema in too many ways at once. Make the "
                         "alternatives of each anyOf differ sooner");
    uint32_t kept = 0;
    for (uint32_t i = 0; i < g->count; i++) {
        g->places[kept] = g->places[i];
        kept += matters[i];
    }
    qsort(g->places, kept, sizeof *g->places, places_compare);
    return state_intern(a, g->places, kept, state) || error_no_memory(error);
}

static bool move_find(struct automaton *a, uint32_t from, uint8_t byte, uint32_t *to,
                      struct error *error)
{
    const struct grammar *grammar = a->grammar;
    size_t size;
    const struct place *places = interner_key(&a->states, from, &size);
    gathering_begin(a->gathering);
    for (const struct place *place = places; place < places + size / sizeof *places; place++) {
        for (uint32_t i = grammar->first_edges[place->node];
             i < grammar->first_edges[place->node + 1]; i++) {
            const struct grammar_edge *edge = &grammar_edges(grammar)[i];
            if (edge->kind == EDGE_BYTES && byte >= edge->low && byte <= edge->high)
                place_gather(a->gathering, (struct place){edge->to, place->stack});
        }
    }
    *to = STATE_DEAD;
    return a->gathering->count == 0 || gathering_end(a, to, error);
}

bool automaton_start(struct automaton *a, uint32_t *state, struct error *error)
{
    if (!state_intern(a, a->gathering->places, 0, state)) /* the first of all is STATE_DEAD */
        return error_no_memory(error);
    gathering_begin(a->gathering);
    place_gather(a->gathering, (struct place){a->grammar->start, STACK_EMPTY});
    return gathering_end(a, state, error);
}

bool automaton_feed(struct automaton *a, uint32_t *state, const uint8_t *bytes, size_t size,
                    struct error *error)
{
    for (size_t i = 0; i < size; i++) {
        const uint32_t *moves = notes_of(a, *state)->moves;
        if (moves && moves[bytes[i]] != STATE_UNKNOWN)
            *state = moves[bytes[i]];
        else if (!move_find(a, *state, bytes[i], state, error))
            return false;
    }
    return true;
}

bool automaton_accepts(const struct automaton *a, uint32_t state)
{
    size_t size;
    const struct place *places = interner_key(&a->states, state, &size);
    return size > 0 && places[0].node == GRAMMAR_END;
}

/* ---- Masks ---- */

/* NULL if memory ran out. */
static uint32_t *moves_of(struct automaton *a, uint32_t state)
{
    struct state_notes *notes = notes_of(a, state);
    if (!notes->moves && (notes->moves = arena_new(&a->arena, UINT8_MAX + 1, sizeof(uint32_t))))
        memset(notes->moves, 0xFF, (UINT8_MAX + 1) * sizeof(uint32_t));
    return notes->moves;
}

static bool trie_walk(struct automaton *a, uint32_t state, const struct trie *trie, uint32_t *mask,
                      struct error *error)
{
    struct {
        uint32_t state;
        uint32_t *moves;
    } path[TRIE_MOST_DEPTH] = {{state, moves_of(a, state)}};
    for (uint32_t i = 0; i < trie->node_count;) {
        const struct trie_node *node = &trie->nodes[i];
        if (!path[node->depth].moves)
            return error_no_memory(error);
        uint32_t *next = &path[node->depth].moves[node->byte];
        if (*next == STATE_UNKNOWN &&
            !move_find(a, path[node->depth].state, node->byte, next, error))
            return false;
        if (*next == STATE_DEAD) {
            i = node->after;
            continue;
        }
        if (node->token >= 0)
            mask[node->token / 32] |= 1U << node->token % 32;
        if (++i < node->after) {
            path[node->depth + 1].state = *next;
            path[node->depth + 1].moves = moves_of(a, *next);
        }
    }
    return true;
}

bool automaton_has_mask(const struct automaton *a, uint32_t state)
{
    return notes_of(a, state)->mask;
}

const uint32_t *automaton_mask(struct automaton *a, uint32_t state, const struct trie *trie,
                               struct error *error)
{
    if (automaton_has_mask(a, state))
        return notes_of(a, state)->mask;
    uint32_t *mask = arena_new(&a->arena, divide_up(trie->token_count, 32), sizeof *mask);
    if (!(mask ? trie_walk(a, state, trie, mask, error) : error_no_memory(error)))
        return NULL;
    notes_of(a, state)->mask = mask;
    return mask;
}
