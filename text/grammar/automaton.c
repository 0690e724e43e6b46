/* Computes moves. A move advances each item that can take the byte, and then takes the closure: it
 * follows every edge that takes no byte. */
#include "text/grammar/automaton.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    FIRST_SLOTS = 64,
    /* These bound the time of one move. */
    MAX_ITEMS = 1 << 15,
    MAX_EFFORT = 1 << 20,
    EFFORT_PER_FRAME = 16,
};

void automaton_init(struct automaton *a, const struct grammar *grammar, uint32_t longest_token,
                    const troupe_allocator *allocator)
{
    *a = (struct automaton){
        .grammar = grammar,
        .closure = {.items.allocator = allocator, .frames.allocator = allocator},
        .arena.allocator = allocator,
    };
    /* Within one token, a counter counts at most once for each byte, and once more before the next
     * byte. */
    item_store_init(&a->store, longest_token + grammar->max_spare + 2, allocator);
}

void automaton_free(struct automaton *a)
{
    item_store_free(&a->store);
    buffer_free(&a->closure.items);
    buffer_free(&a->closure.frames);
    allocator_free(a->arena.allocator, a->closure.slots);
    arena_free(&a->arena);
}

size_t automaton_bytes(const struct automaton *a)
{
    const struct closure *c = &a->closure;
    return a->arena.total_bytes + item_store_bytes(&a->store) + c->items.capacity +
           c->frames.capacity + c->slot_count * sizeof *c->slots;
}

/* ---- The items of a move ---- */

static struct parse_item *closure_items(const struct closure *c)
{
    return (struct parse_item *)c->items.bytes;
}

static uint32_t closure_count(const struct closure *c)
{
    return (uint32_t)(c->items.size / sizeof(struct parse_item));
}

static bool closure_is_too_complex(const struct closure *c)
{
    return closure_count(c) > MAX_ITEMS || c->effort > MAX_EFFORT;
}

static void closure_clear(struct closure *c)
{
    buffer_truncate(&c->items, 0);
    if (++c->stamp == 0) {
        memset(c->slots, 0, c->slot_count * sizeof *c->slots);
        c->stamp = 1;
    }
}

static void closure_begin(struct closure *c)
{
    closure_clear(c);
    c->effort = 0;
    c->is_committed = false;
}

/* The slot that holds the item, or else the stale slot where it belongs. */
static struct closure_slot *slot_find(const struct closure *c, const struct parse_item *item)
{
    uint64_t hash = item->node * 0x9E3779B97F4A7C15U + item->stack * 0xC2B2AE3D27D4EB4FU +
                    item->room * 0x165667B19E3779F9U + item->needed * 0x85EBCA77C2B2AE63U +
                    item->flags * 0x27D4EB2F165667C5U;
    for (uint32_t at = hash >> 40;; at++) {
        struct closure_slot *slot = &c->slots[at & (c->slot_count - 1)];
        if (slot->stamp != c->stamp ||
            memcmp(&closure_items(c)[slot->index], item, sizeof *item) == 0)
            return slot;
    }
}

static bool slots_grow(struct closure *c)
{
    uint32_t count = MAX(2 * c->slot_count, FIRST_SLOTS);
    struct closure_slot *slots = allocator_new(c->items.allocator, count, sizeof *slots);
    if (!slots)
        return false;
    allocator_free(c->items.allocator, c->slots);
    c->slots = slots;
    c->slot_count = count;
    for (uint32_t i = 0; i < closure_count(c); i++)
        *slot_find(c, &closure_items(c)[i]) = (struct closure_slot){c->stamp, i};
    return true;
}

static struct parse_item item_at_start(uint32_t node, uint32_t stack)
{
    return (struct parse_item){node, .room = COUNT_UNLIMITED, .stack = stack};
}

static void item_add(struct automaton *a, struct parse_item item)
{
    struct closure *c = &a->closure;
    uint32_t count = closure_count(c);
    a->store.failed |= 2 * count >= c->slot_count && !slots_grow(c);
    if (a->store.failed || count > MAX_ITEMS)
        return;
    if (item.node == GRAMMAR_END)
        item = item_at_start(GRAMMAR_END, item.stack);
    struct closure_slot *slot = slot_find(c, &item);
    if (slot->stamp == c->stamp)
        return;
    *slot = (struct closure_slot){c->stamp, count};
    a->store.failed |= !buffer_append(&c->items, &item, sizeof item);
}

/* ---- Edges that take no byte ---- */

static uint32_t count_down(uint32_t count)
{
    return count == 0 || count == COUNT_UNLIMITED ? count : count - 1;
}

/* A call at the end of a rule is a tail call, and pushes no frame. */
static struct parse_item call_make(struct automaton *a, const struct grammar_edge *edge,
                                   struct parse_item back)
{
    back.ends_value = edge->kind == EDGE_CALL_VALUE;
    a->closure.effort += EFFORT_PER_FRAME;
    return item_at_start(edge->rule,
                         edge->to == GRAMMAR_END ? back.stack : set_make(&a->store, &back, 1));
}

/* Moves the item along the edge. False if the edge takes a byte, or its condition fails. */
static bool edge_follow(struct automaton *a, const struct grammar_edge *edge,
                        struct parse_item *item)
{
    struct parse_item before = *item;
    item->node = edge->to;
    switch ((enum edge_kind)edge->kind) {
    case EDGE_BYTES:
    case EDGE_COMMIT:
        return false;
    case EDGE_SKIP:
        break;
    case EDGE_CALL:
    case EDGE_CALL_VALUE:
        *item = call_make(a, edge, *item);
        break;
    case EDGE_SET_NEEDED:
        item->needed = edge->number;
        break;
    case EDGE_SET_ROOM:
        item->room = edge->number;
        break;
    case EDGE_COUNT:
        item->needed = count_down(before.needed);
        item->room = count_down(before.room);
        return before.room > edge->number;
    case EDGE_IF_ENOUGH:
        item->room = COUNT_UNLIMITED;
        return before.needed == 0;
    case EDGE_SET_FLAG:
        item->flags = flags_with(&a->store, before.flags, edge->number);
        a->closure.effort += interner_entry(&a->store.flags, item->flags)->size / 4;
        break;
    case EDGE_IF_FLAG:
        return flags_include(&a->store, before.flags, edge->number);
    case EDGE_UNLESS_FLAG:
        return !flags_include(&a->store, before.flags, edge->number);
    case EDGE_IF_RELAXED:
        return a->is_relaxed;
    case EDGE_UNLESS_RELAXED:
        return !a->is_relaxed;
    }
    return true;
}

static void item_spread(struct automaton *a, struct parse_item item)
{
    const struct grammar *grammar = a->grammar;
    if (item.node == GRAMMAR_END && item.stack != SET_HIDDEN) {
        struct item_list frames = set_items(&a->store, item.stack);
        a->closure.effort += frames.count;
        for (uint32_t i = 0; i < frames.count; i++) {
            struct parse_item back = frames.list[i];
            back.ends_value = false;
            item_add(a, back);
        }
    }
    for (uint32_t i = grammar->first_edges[item.node];
         i < grammar->first_edges[item.node + 1] && !closure_is_too_complex(&a->closure); i++) {
        struct parse_item next = item;
        a->closure.effort++;
        if (edge_follow(a, &grammar_edges(grammar)[i], &next))
            item_add(a, next);
    }
}

/* ---- From items to a state ---- */

/* A state needs only the items that can take a byte, or that end the whole text. */
static bool item_matters(const struct grammar *grammar, struct parse_item item)
{
    for (uint32_t i = grammar->first_edges[item.node]; i < grammar->first_edges[item.node + 1];
         i++) {
        if (grammar_edges(grammar)[i].kind == EDGE_BYTES)
            return true;
    }
    return item.node == GRAMMAR_END && item.stack == SET_EMPTY;
}

/* Makes one stack that returns to wherever any of the items' stacks does. */
static uint32_t stacks_join(struct automaton *a, const struct parse_item *items, uint32_t count)
{
    struct closure *c = &a->closure;
    buffer_truncate(&c->frames, 0);
    for (uint32_t i = 0; i < count && !closure_is_too_complex(c); i++) {
        struct item_list frames = set_items(&a->store, items[i].stack);
        c->effort += (uint64_t)frames.count * EFFORT_PER_FRAME;
        a->store.failed |= !buffer_append(&c->frames, frames.list, frames.count * sizeof *items);
    }
    if (a->store.failed || closure_is_too_complex(c))
        return SET_EMPTY;
    struct parse_item *frames = (struct parse_item *)c->frames.bytes;
    uint32_t frame_count = (uint32_t)(c->frames.size / sizeof *frames);
    return set_make(&a->store, frames, items_sort(&a->store, frames, frame_count));
}

/* Merges items that differ only in their stacks. Without this, nested alternatives would multiply
 * at each level. */
static uint32_t items_merge(struct automaton *a, struct parse_item *items, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t first = 0, end; first < count; first = end) {
        struct parse_item merged = items[first];
        for (end = first + 1;
             end < count && merged.stack > SET_HIDDEN &&
             memcmp(&merged, &items[end], offsetof(struct parse_item, stack)) == 0;)
            end++;
        if (end - first > 1)
            merged.stack = stacks_join(a, items + first, end - first);
        items[kept++] = merged;
    }
    return kept;
}

static uint32_t closure_state(struct automaton *a)
{
    struct closure *c = &a->closure;
    struct parse_item *items = closure_items(c);
    uint32_t count = 0;
    for (uint32_t i = 0; i < closure_count(c); i++) {
        if (items[i].node == GRAMMAR_END && items[i].stack == SET_HIDDEN)
            return SET_HIDDEN;
        if (item_matters(a->grammar, items[i]))
            items[count++] = items[i];
    }
    count = items_merge(a, items, items_sort(&a->store, items, count));
    return count ? set_make(&a->store, items, count) : STATE_DEAD;
}

/* Makes a state of the items that were added and their closure. */
static bool closure_end(struct automaton *a, uint32_t *state, struct error *error)
{
    struct closure *c = &a->closure;
    for (uint32_t i = 0; i < closure_count(c) && !closure_is_too_complex(c) && !a->store.failed;
         i++)
        item_spread(a, closure_items(c)[i]);
    uint32_t made = a->store.failed || closure_is_too_complex(c) ? STATE_DEAD : closure_state(a);
    bool fits = !a->store.failed && set_fits(&a->store, made);
    a->store.work += c->effort + (uint64_t)closure_count(c) * WORK_PER_ITEM;
    if (a->store.failed)
        return error_no_memory(error);
    if (!fits || closure_is_too_complex(c))
        return error_set(
            error, TROUPE_UNSUPPORTED,
            "the output matches its schema in too many ways at once. Make the alternatives of each "
            "anyOf and pattern differ sooner");
    *state = made;
    return true;
}

bool automaton_start(struct automaton *a, uint32_t *state, struct error *error)
{
    closure_begin(&a->closure);
    item_add(a, item_at_start(a->grammar->start, SET_EMPTY));
    return closure_end(a, state, error);
}

struct byte_range {
    int low;
    int high;
};

/* Adds an item that has just taken a byte, unless a commit drops it. */
static void item_arrive(struct automaton *a, struct parse_item item)
{
    const struct grammar *grammar = a->grammar;
    struct closure *c = &a->closure;
    bool commits = grammar_has_edges(grammar, item.node) &&
                   grammar_edges(grammar)[grammar->first_edges[item.node]].kind == EDGE_COMMIT;
    if (commits && !c->is_committed)
        closure_clear(c);
    c->is_committed |= commits;
    if (commits == c->is_committed)
        item_add(a, item);
}

/* Adds the items that the byte leads to. Returns the range of bytes around it that lead to the same
 * items. */
static struct byte_range byte_take(struct automaton *a, struct item_list from, uint8_t byte)
{
    const struct grammar *grammar = a->grammar;
    struct byte_range alike = {0, UINT8_MAX};
    for (uint32_t at = 0; at < from.count && !closure_is_too_complex(&a->closure); at++) {
        struct parse_item item = from.list[at];
        uint32_t end = grammar->first_edges[item.node + 1];
        for (uint32_t i = grammar->first_edges[item.node]; i < end; i++) {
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
                item.node = edge->to;
                item_arrive(a, item);
            }
        }
    }
    return alike;
}

bool automaton_move(struct automaton *a, uint32_t *state, uint8_t byte, struct error *error)
{
    uint32_t *moves = set_info(&a->store, *state)->moves;
    a->store.work += 2;
    if (moves && moves[byte] != STATE_UNKNOWN) {
        *state = moves[byte];
        return true;
    }
    closure_begin(&a->closure);
    struct byte_range alike = byte_take(a, set_items(&a->store, *state), byte);
    if (!closure_end(a, state, error))
        return false;
    for (int each = alike.low; moves && each <= alike.high; each++)
        moves[each] = *state;
    return true;
}

const uint32_t *automaton_moves(struct automaton *a, uint32_t state)
{
    struct set_info *info = set_info(&a->store, state);
    if (info->moves)
        return info->moves;
    a->store.work += UINT8_MAX;
    info->moves = arena_new(&a->arena, UINT8_MAX + 1, sizeof *info->moves);
    a->store.failed |= !info->moves;
    return info->moves ? memset(info->moves, 0xFF, (UINT8_MAX + 1) * sizeof *info->moves) : NULL;
}

bool automaton_accepts(const struct automaton *a, uint32_t state)
{
    struct item_list items = set_items(&a->store, state);
    return items.count > 0 && items.list[0].node == GRAMMAR_END;
}
