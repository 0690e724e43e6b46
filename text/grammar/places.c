/* A set is numbered after all its stacks, so no stack leads back to itself. */
#include "text/grammar/places.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    /* Limits on the search for places that others cover. Past them, places are simply kept. */
    MOST_RIVALS = 64,
    MOST_COVER_DEPTH = 8,
    /* A set fits within either. The estimate is never too low, and measuring takes a traversal. */
    MOST_ESTIMATED_BYTES = 6 << 20,
    MOST_MEASURED_BYTES = 1 << 20,
    SET_OVERHEAD_BYTES = sizeof(struct set_notes) + sizeof(struct interned) + 16,
};

static uint32_t set_intern(struct place_store *store, const struct place *places, uint32_t count);

void place_store_init(struct place_store *store, uint32_t far_count,
                      const troupe_allocator *allocator)
{
    struct buffer empty = {.allocator = allocator};
    *store = (struct place_store){
        interner_empty(allocator), interner_empty(allocator), empty, empty, empty,
        .far_count = far_count};
    store->failed = !interner_add(&store->flags, "", 0, &(uint32_t){0});
    struct place nowhere = {.node = UINT32_MAX};
    set_intern(store, &nowhere, 0); /* SET_EMPTY */
    set_intern(store, &nowhere, 1); /* SET_HIDDEN */
}

void place_store_free(struct place_store *store)
{
    interner_free(&store->sets);
    interner_free(&store->flags);
    buffer_free(&store->notes);
    buffer_free(&store->scratch);
    buffer_free(&store->reached);
}

size_t place_store_bytes(const struct place_store *store)
{
    return interner_bytes(&store->sets) + interner_bytes(&store->flags) + store->notes.capacity +
           store->scratch.capacity + store->reached.capacity;
}

/* Each use of the scratch ends with set_intern or interner_add, and no other comes between. */
static void *scratch_take(struct place_store *store, size_t size)
{
    buffer_truncate(&store->scratch, 0);
    void *bytes = buffer_extend(&store->scratch, size);
    store->failed |= !bytes;
    return store->failed ? NULL : bytes;
}

/* ---- Flags ---- */

bool flags_include(const struct place_store *store, uint32_t flags, uint32_t flag)
{
    const struct interned *bits = interner_entry(&store->flags, flags);
    return flag / 8 < bits->size && ((const uint8_t *)bits->key)[flag / 8] >> flag % 8 & 1;
}

static uint32_t flags_intern(struct place_store *store, const void *bits, size_t size)
{
    uint32_t flags = FLAGS_NONE;
    store->work += size / 8;
    store->failed = store->failed || !interner_add(&store->flags, bits, size, &flags);
    return flags;
}

uint32_t flags_with(struct place_store *store, uint32_t flags, uint32_t flag)
{
    const struct interned *old = interner_entry(&store->flags, flags);
    size_t size = MAX(old->size, flag / 8 + 1);
    uint8_t *bits = scratch_take(store, size);
    if (!bits)
        return FLAGS_NONE;
    memcpy(memset(bits, 0, size), old->key, old->size);
    bits[flag / 8] |= 1U << flag % 8;
    return flags_intern(store, bits, size);
}

/* ---- Making sets ---- */

static int places_compare(const void *first, const void *second)
{
    const uint32_t *a = first;
    const uint32_t *b = second;
    for (size_t i = 0; i < sizeof(struct place) / sizeof *a; i++) {
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    }
    return 0;
}

uint32_t places_sort(struct place_store *store, struct place *places, uint32_t count)
{
    if (count < 2)
        return count;
    qsort(places, count, sizeof *places, places_compare);
    store->work += (uint64_t)count * 3 * (32 - __builtin_clz(count));
    uint32_t kept = 1;
    for (uint32_t i = 1; i < count; i++) {
        if (places_compare(&places[kept - 1], &places[i]) != 0)
            places[kept++] = places[i];
    }
    return kept;
}

static uint32_t own_bytes(const struct place_store *store, struct places places)
{
    uint64_t bytes = SET_OVERHEAD_BYTES;
    for (uint32_t i = 0; i < places.count; i++)
        bytes += sizeof(struct place) + interner_entry(&store->flags, places.items[i].flags)->size;
    return (uint32_t)MIN(bytes, UINT32_MAX);
}

static struct place place_uncounted(const struct place_store *store, struct place place)
{
    place.needed = place.needed < store->far_count ? place.needed : COUNT_UNLIMITED;
    place.room = place.room < store->far_count ? place.room : COUNT_UNLIMITED;
    place.stack = set_notes(store, place.stack)->uncounted;
    return place;
}

/* NOLINTBEGIN(misc-no-recursion): an uncounted set is its own, and outlines go no deeper than the
 * calls within one value */
static void set_annotate(struct place_store *store, uint32_t set)
{
    struct places places = set_places(store, set);
    uint64_t bytes = own_bytes(store, places);
    bool is_counted = false;
    for (uint32_t i = 0; i < places.count; i++) {
        struct place uncounted = place_uncounted(store, places.items[i]);
        is_counted |= places_compare(&uncounted, &places.items[i]) != 0;
        bytes += set_notes(store, places.items[i].stack)->bytes;
    }
    set_notes(store, set)->bytes = (uint32_t)MIN(bytes, UINT32_MAX);
    struct place *twins = is_counted ? scratch_take(store, places.count * sizeof *twins) : NULL;
    if (!twins)
        return;
    for (uint32_t i = 0; i < places.count; i++)
        twins[i] = place_uncounted(store, places.items[i]);
    uint32_t uncounted = set_intern(store, twins, places_sort(store, twins, places.count));
    set_notes(store, set)->uncounted = uncounted;
}

static uint32_t set_intern(struct place_store *store, const struct place *places, uint32_t count)
{
    uint32_t next = store->sets.count;
    uint32_t set = SET_EMPTY;
    store->work += WORK_PER_PLACE + 2 * (uint64_t)count;
    store->failed =
        store->failed || !interner_add(&store->sets, places, count * sizeof *places, &set) ||
        (set == next && !buffer_append(&store->notes, &(struct set_notes){.uncounted = set},
                                       sizeof(struct set_notes)));
    if (!store->failed && set == next) {
        store->work += 2 * WORK_PER_PLACE + 4 * (uint64_t)count;
        set_annotate(store, set);
    }
    return store->failed ? SET_EMPTY : set;
}

static uint32_t stack_outline(struct place_store *store, uint32_t stack)
{
    struct places frames = set_places(store, stack);
    for (uint32_t i = 0; i < frames.count; i++) {
        if (frames.items[i].ends_value)
            return SET_HIDDEN;
    }
    return set_outline(store, stack);
}

uint32_t set_outline(struct place_store *store, uint32_t set)
{
    if (set <= SET_HIDDEN || set_notes(store, set)->outline)
        return set <= SET_HIDDEN ? set : set_notes(store, set)->outline;
    struct places places = set_places(store, set);
    for (uint32_t i = 0; i < places.count && !store->failed; i++)
        stack_outline(store, places.items[i].stack); /* now, while the scratch is free */
    struct place *twins = scratch_take(store, places.count * sizeof *twins);
    if (!twins)
        return SET_EMPTY;
    for (uint32_t i = 0; i < places.count; i++) {
        twins[i] = places.items[i];
        twins[i].stack = stack_outline(store, twins[i].stack);
    }
    uint32_t outline = set_intern(store, twins, places_sort(store, twins, places.count));
    return set_notes(store, set)->outline = outline;
}
/* NOLINTEND(misc-no-recursion) */

/* True only if any text that may follow `b` may follow `a`. */
static bool place_covers(struct place_store *store, const struct place *a, const struct place *b)
{
    for (int depth = 0; depth < MOST_COVER_DEPTH; depth++) {
        store->work++;
        if (a->node != b->node || a->flags != b->flags || a->ends_value != b->ends_value ||
            a->needed > b->needed || a->room < b->room)
            return false;
        if (a->stack == b->stack)
            return true;
        struct places below_a = set_places(store, a->stack);
        struct places below_b = set_places(store, b->stack);
        if (below_a.count != 1 || below_b.count != 1)
            return false;
        a = below_a.items;
        b = below_b.items;
    }
    return false;
}

/* A bit for each of some distinct places that another covers. No two can cover each other. */
static uint64_t covered_find(struct place_store *store, const struct place *rivals, uint32_t count)
{
    uint64_t covered = 0;
    for (uint32_t b = 0; b < count; b++) {
        for (uint32_t a = 0; a < count && !(covered >> b & 1); a++)
            covered |= (uint64_t)(a != b && place_covers(store, &rivals[a], &rivals[b])) << b;
    }
    return covered;
}

uint32_t set_make(struct place_store *store, struct place *places, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && places[end].node == places[first].node)
            end++;
        uint64_t covered =
            end - first <= MOST_RIVALS ? covered_find(store, places + first, end - first) : 0;
        for (uint32_t i = first; i < end; i++, covered >>= 1) {
            if (!(covered & 1))
                places[kept++] = places[i];
        }
    }
    return set_intern(store, places, kept);
}

/* ---- A set with all its stacks ---- */

static void set_reach(struct place_store *store, uint32_t set)
{
    struct set_notes *notes = set_notes(store, set);
    if (set <= SET_HIDDEN || notes->visit == store->visit || notes->copy)
        return;
    notes->visit = store->visit;
    store->failed |= !buffer_append(&store->reached, &set, sizeof set);
}

/* Lists in `reached` those that have not been copied. False if they pass `most_bytes`. */
static bool sets_reach(struct place_store *store, uint32_t set, uint64_t max_bytes)
{
    if (++store->visit == 0) {
        for (uint32_t each = 0; each < store->sets.count; each++)
            set_notes(store, each)->visit = 0;
        store->visit = 1;
    }
    buffer_truncate(&store->reached, 0);
    set_reach(store, set);
    uint64_t bytes = 0;
    for (size_t i = 0; i < store->reached.size / sizeof set && bytes <= max_bytes; i++) {
        struct places places = set_places(store, ((const uint32_t *)store->reached.bytes)[i]);
        bytes += own_bytes(store, places);
        store->work += 4 * (uint64_t)places.count;
        for (uint32_t at = 0; at < places.count; at++)
            set_reach(store, places.items[at].stack);
    }
    return bytes <= max_bytes;
}

bool set_fits(struct place_store *store, uint32_t set)
{
    return set_notes(store, set)->bytes <= MOST_ESTIMATED_BYTES ||
           sets_reach(store, set, MOST_MEASURED_BYTES);
}

static int numbers_compare(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

static uint32_t copy_of(const struct place_store *from, uint32_t set)
{
    return set <= SET_HIDDEN ? set : set_notes(from, set)->copy;
}

uint32_t set_copy(struct place_store *to, struct place_store *from, uint32_t set)
{
    sets_reach(from, set, UINT64_MAX);
    to->failed |= from->failed;
    uint32_t *reached = (uint32_t *)from->reached.bytes;
    size_t count = from->reached.size / sizeof *reached;
    if (count)
        qsort(reached, count, sizeof *reached, numbers_compare);
    for (size_t i = 0; i < count; i++) {
        struct places places = set_places(from, reached[i]);
        struct place *copies = scratch_take(to, places.count * sizeof *copies);
        if (!copies)
            return SET_EMPTY;
        for (uint32_t at = 0; at < places.count; at++) {
            const struct interned *bits = interner_entry(&from->flags, places.items[at].flags);
            copies[at] = places.items[at];
            copies[at].flags = flags_intern(to, bits->key, bits->size);
            copies[at].stack = copy_of(from, copies[at].stack);
        }
        set_notes(from, reached[i])->copy =
            set_intern(to, copies, places_sort(to, copies, places.count));
    }
    return copy_of(from, set);
}
