/* A move takes a byte from each place that can, and then follows every edge that takes none. */
#include "text/grammar/automaton.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    FIRST_CELLS = 64,
    /* These bound the time of one move. */
    MOST_PLACES = 1 << 15,
    MOST_EFFORT = 1 << 20,
    EFFORT_PER_FRAME = 16,
};

void automaton_init(struct automaton *a, const struct grammar *grammar, uint32_t longest_token,
                    const troupe_allocator *allocator)
{
    *a = (struct automaton){
        .grammar = grammar,
        .closure = {.places.allocator = allocator, .frames.allocator = allocator},
        .arena.allocator = allocator,
    };
    /* A counter counts once at most for each byte, and once more before the byte after them. */
    place_store_init(&a->store, longest_token + grammar->most_spare + 2, allocator);
}

void automaton_free(struct automaton *a)
{
    place_store_free(&a->store);
    buffer_free(&a->closure.places);
    buffer_free(&a->closure.frames);
    allocator_free(a->arena.allocator, a->closure.cells);
    arena_free(&a->arena);
}

size_t automaton_bytes(const struct automaton *a)
{
    const struct closure *c = &a->closure;
    return a->arena.total_bytes + place_store_bytes(&a->store) + c->places.capacity +
           c->frames.capacity + c->cell_count * sizeof *c->cells;
}

/* ---- The places of a move ---- */

static struct place *closure_places(const struct closure *c)
{
    return (struct place *)c->places.bytes;
}

static uint32_t closure_count(const struct closure *c)
{
    return (uint32_t)(c->places.size / sizeof(struct place));
}

static bool closure_is_too_complex(const struct closure *c)
{
    return closure_count(c) > MOST_PLACES || c->effort > MOST_EFFORT;
}

static void closure_begin(struct closure *c)
{
    buffer_truncate(&c->places, 0);
    c->effort = 0;
    if (++c->stamp == 0) {
        memset(c->cells, 0, c->cell_count * sizeof *c->cells);
        c->stamp = 1;
    }
}

/* The one that holds the place, or else the stale one where it belongs. */
static struct closure_cell *cell_find(const struct closure *c, const struct place *place)
{
    uint64_t hash = place->node * 0x9E3779B97F4A7C15U + place->stack * 0xC2B2AE3D27D4EB4FU +
                    place->room * 0x165667B19E3779F9U + place->needed * 0x85EBCA77C2B2AE63U +
                    place->flags * 0x27D4EB2F165667C5U;
    for (uint32_t at = hash >> 40;; at++) {
        struct closure_cell *cell = &c->cells[at & (c->cell_count - 1)];
        if (cell->stamp != c->stamp ||
            memcmp(&closure_places(c)[cell->index], place, sizeof *place) == 0)
            return cell;
    }
}

static bool cells_grow(struct closure *c)
{
    uint32_t count = MAX(2 * c->cell_count, FIRST_CELLS);
    struct closure_cell *cells = allocator_new(c->places.allocator, count, sizeof *cells);
    if (!cells)
        return false;
    allocator_free(c->places.allocator, c->cells);
    c->cells = cells;
    c->cell_count = count;
    for (uint32_t i = 0; i < closure_count(c); i++)
        *cell_find(c, &closure_places(c)[i]) = (struct closure_cell){c->stamp, i};
    return true;
}

static struct place place_at_start(uint32_t node, uint32_t stack)
{
    return (struct place){node, .room = COUNT_UNLIMITED, .stack = stack};
}

static void place_add(struct automaton *a, struct place place)
{
    struct closure *c = &a->closure;
    uint32_t count = closure_count(c);
    a->store.failed |= 2 * count >= c->cell_count && !cells_grow(c);
    if (a->store.failed || count > MOST_PLACES)
        return;
    if (place.node == GRAMMAR_END)
        place = place_at_start(GRAMMAR_END, place.stack);
    struct closure_cell *cell = cell_find(c, &place);
    if (cell->stamp == c->stamp)
        return;
    *cell = (struct closure_cell){c->stamp, count};
    a->store.failed |= !buffer_append(&c->places, &place, sizeof place);
}

/* ---- Edges that take no byte ---- */

static uint32_t count_down(uint32_t count)
{
    return count == 0 || count == COUNT_UNLIMITED ? count : count - 1;
}

/* A call at the end of a rule has nothing of its own to return to. */
static struct place call_make(struct automaton *a, const struct grammar_edge *edge,
                              struct place back)
{
    back.ends_value = edge->kind == EDGE_CALL_VALUE;
    a->closure.effort += EFFORT_PER_FRAME;
    return place_at_start(edge->rule,
                          edge->to == GRAMMAR_END ? back.stack : set_make(&a->store, &back, 1));
}

/* False if the edge is closed to the place. */
static bool edge_follow(struct automaton *a, const struct grammar_edge *edge, struct place *place)
{
    struct place before = *place;
    place->node = edge->to;
    switch ((enum edge_kind)edge->kind) {
    case EDGE_BYTES:
        return false;
    case EDGE_SKIP:
        break;
    case EDGE_CALL:
    case EDGE_CALL_VALUE:
        *place = call_make(a, edge, *place);
        break;
    case EDGE_SET_NEEDED:
        place->needed = edge->number;
        break;
    case EDGE_SET_ROOM:
        place->room = edge->number;
        break;
    case EDGE_COUNT:
        place->needed = count_down(before.needed);
        place->room = count_down(before.room);
        return before.room > edge->number;
    case EDGE_IF_ENOUGH:
        place->room = COUNT_UNLIMITED;
        return before.needed == 0;
    case EDGE_SET_FLAG:
        place->flags = flags_with(&a->store, before.flags, edge->number);
        a->closure.effort += interner_entry(&a->store.flags, place->flags)->size / 4;
        break;
    case EDGE_IF_FLAG:
        return flags_include(&a->store, before.flags, edge->number);
    case EDGE_UNLESS_FLAG:
        return !flags_include(&a->store, before.flags, edge->number);
    }
    return true;
}

static void place_spread(struct automaton *a, struct place place)
{
    const struct grammar *grammar = a->grammar;
    if (place.node == GRAMMAR_END && place.stack != SET_HIDDEN) {
        struct places frames = set_places(&a->store, place.stack);
        a->closure.effort += frames.count;
        for (uint32_t i = 0; i < frames.count; i++) {
            struct place back = frames.items[i];
            back.ends_value = false;
            place_add(a, back);
        }
    }
    for (uint32_t i = grammar->first_edges[place.node];
         i < grammar->first_edges[place.node + 1] && !closure_is_too_complex(&a->closure); i++) {
        struct place next = place;
        a->closure.effort++;
        if (edge_follow(a, &grammar_edges(grammar)[i], &next))
            place_add(a, next);
    }
}

/* ---- From places to a state ---- */

/* A state needs only the places that take a byte, or end all. */
static bool place_matters(const struct grammar *grammar, struct place place)
{
    for (uint32_t i = grammar->first_edges[place.node]; i < grammar->first_edges[place.node + 1];
         i++) {
        if (grammar_edges(grammar)[i].kind == EDGE_BYTES)
            return true;
    }
    return place.node == GRAMMAR_END && place.stack == SET_EMPTY;
}

/* One stack that returns to wherever any of theirs does. */
static uint32_t stacks_join(struct automaton *a, const struct place *places, uint32_t count)
{
    struct closure *c = &a->closure;
    buffer_truncate(&c->frames, 0);
    for (uint32_t i = 0; i < count && !closure_is_too_complex(c); i++) {
        struct places frames = set_places(&a->store, places[i].stack);
        c->effort += (uint64_t)frames.count * EFFORT_PER_FRAME;
        a->store.failed |= !buffer_append(&c->frames, frames.items, frames.count * sizeof *places);
    }
    if (a->store.failed || closure_is_too_complex(c))
        return SET_EMPTY;
    struct place *frames = (struct place *)c->frames.bytes;
    uint32_t frame_count = (uint32_t)(c->frames.size / sizeof *frames);
    return set_make(&a->store, frames, places_sort(&a->store, frames, frame_count));
}

/* Makes one place of those that differ only in their stacks. Without this, alternatives that nest
 * would multiply at each level. */
static uint32_t places_merge(struct automaton *a, struct place *places, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t first = 0, end; first < count; first = end) {
        struct place merged = places[first];
        for (end = first + 1; end < count && merged.stack > SET_HIDDEN &&
                              memcmp(&merged, &places[end], offsetof(struct place, stack)) == 0;)
            end++;
        if (end - first > 1)
            merged.stack = stacks_join(a, places + first, end - first);
        places[kept++] = merged;
    }
    return kept;
}

static uint32_t closure_state(struct automaton *a)
{
    struct closure *c = &a->closure;
    struct place *places = closure_places(c);
    uint32_t count = 0;
    for (uint32_t i = 0; i < closure_count(c); i++) {
        if (places[i].node == GRAMMAR_END && places[i].stack == SET_HIDDEN)
            return SET_HIDDEN;
        if (place_matters(a->grammar, places[i]))
            places[count++] = places[i];
    }
    count = places_merge(a, places, places_sort(&a->store, places, count));
    return count ? set_make(&a->store, places, count) : STATE_DEAD;
}

/* Makes a state of the places that were added, and all that they lead to. */
static bool closure_end(struct automaton *a, uint32_t *state, struct error *error)
{
    struct closure *c = &a->closure;
    for (uint32_t i = 0; i < closure_count(c) && !closure_is_too_complex(c) && !a->store.failed;
         i++)
        place_spread(a, closure_places(c)[i]);
    uint32_t made = a->store.failed || closure_is_too_complex(c) ? STATE_DEAD : closure_state(a);
    bool fits = !a->store.failed && set_fits(&a->store, made);
    a->store.work += c->effort + (uint64_t)closure_count(c) * WORK_PER_PLACE;
    if (a->store.failed)
        return error_no_memory(error);
    if (!fits || closure_is_too_complex(c))
        return error_set(
            error, TROUPE_UNSUPPORTED,
            "the output matches its schema in too many ways at once, or is nested "
            "too deeply. Make the alternatives of each anyOf and pattern differ sooner");
    *state = made;
    return true;
}

bool automaton_start(struct automaton *a, uint32_t *state, struct error *error)
{
    closure_begin(&a->closure);
    place_add(a, place_at_start(a->grammar->start, SET_EMPTY));
    return closure_end(a, state, error);
}

struct byte_range {
    int low;
    int high;
};

/* Adds the places that the byte leads to. Returns the bytes around it that lead to the same. */
static struct byte_range byte_take(struct automaton *a, struct places from, uint8_t byte)
{
    const struct grammar *grammar = a->grammar;
    struct byte_range alike = {0, UINT8_MAX};
    for (uint32_t at = 0; at < from.count && !closure_is_too_complex(&a->closure); at++) {
        struct place place = from.items[at];
        uint32_t end = grammar->first_edges[place.node + 1];
        for (uint32_t i = grammar->first_edges[place.node]; i < end; i++) {
            const struct grammar_edge *edge = &grammar_edges(grammar)[i];
            a->closure.effort++;
            if (edge->kind != EDGE_BYTES)
                continue;
            if (byte < edge->low) {
                alike.high = MIN(alike.high, edge->low - 1);
            } else if (byte > edge->high) {
                alike.low = MAX(alike.low, edge->high + 1);
            } else {
                alike = (struct byte_range){MAX(alike.low, edge->low), MIN(alike.high, edge->high)};
                place.node = edge->to;
                place_add(a, place);
            }
        }
    }
    return alike;
}

bool automaton_move(struct automaton *a, uint32_t *state, uint8_t byte, struct error *error)
{
    uint32_t *moves = set_notes(&a->store, *state)->moves;
    a->store.work += 2;
    if (moves && moves[byte] != STATE_UNKNOWN) {
        *state = moves[byte];
        return true;
    }
    closure_begin(&a->closure);
    struct byte_range alike = byte_take(a, set_places(&a->store, *state), byte);
    if (!closure_end(a, state, error))
        return false;
    for (int each = alike.low; moves && each <= alike.high; each++)
        moves[each] = *state;
    return true;
}

const uint32_t *automaton_moves(struct automaton *a, uint32_t state)
{
    struct set_notes *notes = set_notes(&a->store, state);
    if (notes->moves)
        return notes->moves;
    a->store.work += UINT8_MAX;
    notes->moves = arena_new(&a->arena, UINT8_MAX + 1, sizeof *notes->moves);
    a->store.failed |= !notes->moves;
    return notes->moves ? memset(notes->moves, 0xFF, (UINT8_MAX + 1) * sizeof *notes->moves) : NULL;
}

bool automaton_accepts(const struct automaton *a, uint32_t state)
{
    struct places places = set_places(&a->store, state);
    return places.count > 0 && places.items[0].node == GRAMMAR_END;
}
