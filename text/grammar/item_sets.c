/* Interns sets of items. A set is numbered after all its stacks, so no stack leads back to
 * itself. */
#include "text/grammar/item_sets.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    /* Limits on the search for items that others cover. Past these limits, items are simply
     * kept. */
    MAX_PEERS = 64,
    MAX_COVER_DEPTH = 8,
    /* A set fits if it is within either limit. The estimate is never too low, and measuring takes a
     * traversal. */
    MAX_ESTIMATED_BYTES = 6 << 20,
    MAX_MEASURED_BYTES = 1 << 20,
    SET_OVERHEAD_BYTES = sizeof(struct set_info) + sizeof(struct interned) + 16,
};

static uint32_t set_intern(struct item_store *store, const struct parse_item *items,
                           uint32_t count);

void item_store_init(struct item_store *store, uint32_t far_count,
                     const troupe_allocator *allocator)
{
    struct buffer empty = {.allocator = allocator};
    *store = (struct item_store){
        interner_empty(allocator), interner_empty(allocator), empty, empty, empty,
        .far_count = far_count};
    store->failed = !interner_add(&store->flags, "", 0, &(uint32_t){0});
    struct parse_item nowhere = {.node = UINT32_MAX};
    set_intern(store, &nowhere, 0); /* SET_EMPTY */
    set_intern(store, &nowhere, 1); /* SET_HIDDEN */
}

void item_store_free(struct item_store *store)
{
    interner_free(&store->sets);
    interner_free(&store->flags);
    buffer_free(&store->info);
    buffer_free(&store->scratch);
    buffer_free(&store->reached);
}

size_t item_store_bytes(const struct item_store *store)
{
    return interner_bytes(&store->sets) + interner_bytes(&store->flags) + store->info.capacity +
           store->scratch.capacity + store->reached.capacity;
}

/* Each use of the scratch buffer ends with set_intern or interner_add, before the next use
 * begins. */
static void *scratch_take(struct item_store *store, size_t size)
{
    buffer_truncate(&store->scratch, 0);
    void *bytes = buffer_extend(&store->scratch, size);
    store->failed |= !bytes;
    return store->failed ? NULL : bytes;
}

/* ---- Flags ---- */

bool flags_include(const struct item_store *store, uint32_t flags, uint32_t flag)
{
    const struct interned *bits = interner_entry(&store->flags, flags);
    return flag / 8 < bits->size && ((const uint8_t *)bits->key)[flag / 8] >> flag % 8 & 1;
}

static uint32_t flags_intern(struct item_store *store, const void *bits, size_t size)
{
    uint32_t flags = FLAGS_NONE;
    store->work += size / 8;
    store->failed = store->failed || !interner_add(&store->flags, bits, size, &flags);
    return flags;
}

uint32_t flags_with(struct item_store *store, uint32_t flags, uint32_t flag)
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

static int items_compare(const void *first, const void *second)
{
    const uint32_t *a = first;
    const uint32_t *b = second;
    for (size_t i = 0; i < sizeof(struct parse_item) / sizeof *a; i++) {
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    }
    return 0;
}

uint32_t items_sort(struct item_store *store, struct parse_item *items, uint32_t count)
{
    if (count < 2)
        return count;
    qsort(items, count, sizeof *items, items_compare);
    store->work += (uint64_t)count * 3 * (32 - __builtin_clz(count));
    uint32_t kept = 1;
    for (uint32_t i = 1; i < count; i++) {
        if (items_compare(&items[kept - 1], &items[i]) != 0)
            items[kept++] = items[i];
    }
    return kept;
}

static uint32_t own_bytes(const struct item_store *store, struct item_list items)
{
    uint64_t bytes = SET_OVERHEAD_BYTES;
    for (uint32_t i = 0; i < items.count; i++)
        bytes +=
            sizeof(struct parse_item) + interner_entry(&store->flags, items.list[i].flags)->size;
    return (uint32_t)MIN(bytes, UINT32_MAX);
}

static struct parse_item item_uncounted(const struct item_store *store, struct parse_item item)
{
    item.needed = item.needed < store->far_count ? item.needed : COUNT_UNLIMITED;
    item.room = item.room < store->far_count ? item.room : COUNT_UNLIMITED;
    item.stack = set_info(store, item.stack)->uncounted;
    return item;
}

/* NOLINTBEGIN(misc-no-recursion): an uncounted set is its own, and outlines go no deeper than the
 * calls within one value */
static void set_annotate(struct item_store *store, uint32_t set)
{
    struct item_list items = set_items(store, set);
    uint64_t bytes = own_bytes(store, items);
    uint32_t depth = 0;
    bool is_counted = false;
    for (uint32_t i = 0; i < items.count; i++) {
        struct parse_item uncounted = item_uncounted(store, items.list[i]);
        is_counted |= items_compare(&uncounted, &items.list[i]) != 0;
        const struct set_info *stack = set_info(store, items.list[i].stack);
        bytes += stack->bytes;
        depth = MAX(depth, stack->depth + items.list[i].ends_value);
    }
    set_info(store, set)->depth = depth;
    set_info(store, set)->bytes = (uint32_t)MIN(bytes, UINT32_MAX);
    struct parse_item *copies =
        is_counted ? scratch_take(store, items.count * sizeof *copies) : NULL;
    if (!copies)
        return;
    for (uint32_t i = 0; i < items.count; i++)
        copies[i] = item_uncounted(store, items.list[i]);
    uint32_t uncounted = set_intern(store, copies, items_sort(store, copies, items.count));
    set_info(store, set)->uncounted = uncounted;
}

static uint32_t set_intern(struct item_store *store, const struct parse_item *items, uint32_t count)
{
    uint32_t next = store->sets.count;
    uint32_t set = SET_EMPTY;
    store->work += WORK_PER_ITEM + 2 * (uint64_t)count;
    store->failed =
        store->failed || !interner_add(&store->sets, items, count * sizeof *items, &set) ||
        (set == next && !buffer_append(&store->info, &(struct set_info){.uncounted = set},
                                       sizeof(struct set_info)));
    if (!store->failed && set == next) {
        store->work += 2 * WORK_PER_ITEM + 4 * (uint64_t)count;
        set_annotate(store, set);
    }
    return store->failed ? SET_EMPTY : set;
}

static uint32_t stack_outline(struct item_store *store, uint32_t stack)
{
    struct item_list frames = set_items(store, stack);
    for (uint32_t i = 0; i < frames.count; i++) {
        if (frames.list[i].ends_value)
            return SET_HIDDEN;
    }
    return set_outline(store, stack);
}

uint32_t set_outline(struct item_store *store, uint32_t set)
{
    if (set <= SET_HIDDEN || set_info(store, set)->outline)
        return set <= SET_HIDDEN ? set : set_info(store, set)->outline;
    struct item_list items = set_items(store, set);
    for (uint32_t i = 0; i < items.count && !store->failed; i++)
        /* Do it now, while the scratch buffer is free. */
        stack_outline(store, items.list[i].stack);
    struct parse_item *copies = scratch_take(store, items.count * sizeof *copies);
    if (!copies)
        return SET_EMPTY;
    for (uint32_t i = 0; i < items.count; i++) {
        copies[i] = items.list[i];
        copies[i].stack = stack_outline(store, copies[i].stack);
    }
    uint32_t outline = set_intern(store, copies, items_sort(store, copies, items.count));
    return set_info(store, set)->outline = outline;
}
/* NOLINTEND(misc-no-recursion) */

/* `a` covers `b` if any text that may follow `b` may follow `a`. This may miss such a case, but
 * never reports a false one. */
static bool item_covers(struct item_store *store, const struct parse_item *a,
                        const struct parse_item *b)
{
    for (int depth = 0; depth < MAX_COVER_DEPTH; depth++) {
        store->work++;
        if (a->node != b->node || a->flags != b->flags || a->ends_value != b->ends_value ||
            a->needed > b->needed || a->room < b->room)
            return false;
        if (a->stack == b->stack)
            return true;
        struct item_list below_a = set_items(store, a->stack);
        struct item_list below_b = set_items(store, b->stack);
        if (below_a.count != 1 || below_b.count != 1)
            return false;
        a = below_a.list;
        b = below_b.list;
    }
    return false;
}

/* Returns a bit for each item that another covers. The items are distinct, so no two cover each
 * other. */
static uint64_t covered_find(struct item_store *store, const struct parse_item *peers,
                             uint32_t count)
{
    uint64_t covered = 0;
    for (uint32_t b = 0; b < count; b++) {
        for (uint32_t a = 0; a < count && !(covered >> b & 1); a++)
            covered |= (uint64_t)(a != b && item_covers(store, &peers[a], &peers[b])) << b;
    }
    return covered;
}

uint32_t set_make(struct item_store *store, struct parse_item *items, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && items[end].node == items[first].node)
            end++;
        uint64_t covered =
            end - first <= MAX_PEERS ? covered_find(store, items + first, end - first) : 0;
        for (uint32_t i = first; i < end; i++, covered >>= 1) {
            if (!(covered & 1))
                items[kept++] = items[i];
        }
    }
    return set_intern(store, items, kept);
}

/* ---- A set with all its stacks ---- */

static void set_reach(struct item_store *store, uint32_t set)
{
    struct set_info *info = set_info(store, set);
    if (set <= SET_HIDDEN || info->visit == store->visit || info->copy)
        return;
    info->visit = store->visit;
    store->failed |= !buffer_append(&store->reached, &set, sizeof set);
}

/* Lists in `reached` the set and its stacks, except those that have been copied. False if they
 * exceed `max_bytes`. */
static bool sets_reach(struct item_store *store, uint32_t set, uint64_t max_bytes)
{
    if (++store->visit == 0) {
        for (uint32_t each = 0; each < store->sets.count; each++)
            set_info(store, each)->visit = 0;
        store->visit = 1;
    }
    buffer_truncate(&store->reached, 0);
    set_reach(store, set);
    uint64_t bytes = 0;
    for (size_t i = 0; i < store->reached.size / sizeof set && bytes <= max_bytes; i++) {
        struct item_list items = set_items(store, ((const uint32_t *)store->reached.bytes)[i]);
        bytes += own_bytes(store, items);
        store->work += 4 * (uint64_t)items.count;
        for (uint32_t at = 0; at < items.count; at++)
            set_reach(store, items.list[at].stack);
    }
    return bytes <= max_bytes;
}

bool set_fits(struct item_store *store, uint32_t set)
{
    return set_info(store, set)->bytes <= MAX_ESTIMATED_BYTES ||
           sets_reach(store, set, MAX_MEASURED_BYTES);
}

static int numbers_compare(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

static uint32_t copy_of(const struct item_store *from, uint32_t set)
{
    return set <= SET_HIDDEN ? set : set_info(from, set)->copy;
}

uint32_t set_copy(struct item_store *to, struct item_store *from, uint32_t set)
{
    sets_reach(from, set, UINT64_MAX);
    to->failed |= from->failed;
    uint32_t *reached = (uint32_t *)from->reached.bytes;
    size_t count = from->reached.size / sizeof *reached;
    if (count)
        qsort(reached, count, sizeof *reached, numbers_compare);
    for (size_t i = 0; i < count; i++) {
        struct item_list items = set_items(from, reached[i]);
        struct parse_item *copies = scratch_take(to, items.count * sizeof *copies);
        if (!copies)
            return SET_EMPTY;
        for (uint32_t at = 0; at < items.count; at++) {
            const struct interned *bits = interner_entry(&from->flags, items.list[at].flags);
            copies[at] = items.list[at];
            copies[at].flags = flags_intern(to, bits->key, bits->size);
            copies[at].stack = copy_of(from, copies[at].stack);
        }
        set_info(from, reached[i])->copy =
            set_intern(to, copies, items_sort(to, copies, items.count));
    }
    return copy_of(from, set);
}
