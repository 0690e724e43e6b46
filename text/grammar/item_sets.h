/* Interned sets of parse items. An item is a node of the grammar, with a counter, flags and a
 * stack. A state is the set of items that the text so far can have reached. A stack is the set of
 * items that a rule may return to, so alternatives that call one rule share the call.
 * Always: results depend on what a set holds, never on how sets are numbered. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/interner.h"

enum {
    SET_EMPTY = 0,
    SET_HIDDEN = 1, /* a stack that an outline leaves out, or a state that depends on one */
    FLAGS_NONE = 0,
    /* Work is counted in units of about one node of a vocabulary walk. */
    WORK_PER_ITEM = 16,
};

struct parse_item {
    uint32_t node;
    uint32_t needed;
    uint32_t room;
    uint32_t flags;      /* the number of an interned set of flags */
    uint32_t ends_value; /* in a stack: whether EDGE_CALL_VALUE pushed it */
    uint32_t stack;
};

struct item_list {
    const struct parse_item *list;
    uint32_t count;
};

struct set_info {
    uint32_t *moves;   /* the next state for each byte, or NULL */
    struct mask *mask; /* or NULL */
    /* The same set, with every count that one token cannot use up made unlimited. The two sets have
     * the same mask, so a long string needs one mask, and not one for each length. */
    uint32_t uncounted;
    uint32_t outline; /* SET_EMPTY until it is computed */
    uint32_t bytes;   /* the size with all its stacks, each counted as often as it is reached */
    uint32_t depth;   /* the most calls by EDGE_CALL_VALUE that one of its items is within */
    uint32_t visit;
    uint32_t copy; /* its number in the store that it was copied to, or SET_EMPTY */
};

/* If memory runs out, `failed` is set, and functions return SET_EMPTY or FLAGS_NONE. */
struct item_store {
    struct interner sets;
    struct interner flags;
    struct buffer info;
    struct buffer scratch;
    struct buffer reached;
    uint32_t far_count; /* the smallest count that one token cannot use up */
    uint32_t visit;
    uint64_t work;
    bool failed;
};

void item_store_init(struct item_store *store, uint32_t far_count,
                     const troupe_allocator *allocator);
void item_store_free(struct item_store *store);
size_t item_store_bytes(const struct item_store *store);

/* The pointer is valid until the next set is made. */
static inline struct set_info *set_info(const struct item_store *store, uint32_t set)
{
    return (struct set_info *)store->info.bytes + set;
}

/* The items are sorted by node, and are valid as long as the store. */
static inline struct item_list set_items(const struct item_store *store, uint32_t set)
{
    const struct interned *entry = interner_entry(&store->sets, set);
    return (struct item_list){entry->key, entry->size / sizeof(struct parse_item)};
}

/* Sorts by every field in turn, drops repeats, and returns how many are left. */
uint32_t items_sort(struct item_store *store, struct parse_item *items, uint32_t count);
/* Interns a set of sorted items, without those whose counters allow nothing that another item's do
 * not. It overwrites the array. */
uint32_t set_make(struct item_store *store, struct parse_item *items, uint32_t count);
/* Returns the set's outline: the same set, with every stack from the innermost value outward
 * hidden. */
uint32_t set_outline(struct item_store *store, uint32_t set);
/* Whether a set and all its stacks are small enough to keep: a few megabytes at most. */
bool set_fits(struct item_store *store, uint32_t set);
/* Copies a set, and returns its number in `to`. A store's sets can be copied to only one other
 * store. */
uint32_t set_copy(struct item_store *to, struct item_store *from, uint32_t set);

bool flags_include(const struct item_store *store, uint32_t flags, uint32_t flag);
uint32_t flags_with(struct item_store *store, uint32_t flags, uint32_t flag);
