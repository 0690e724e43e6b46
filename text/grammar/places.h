/* Numbered sets of places in a grammar. A state is the set that the text so far can have reached. A
 * stack is the set that a rule may return to, so alternatives that call one rule share the call.
 * Always: what these functions make depends on what a set holds, never on how sets are numbered. */
#pragma once

#include "text/grammar/grammar.h"

enum {
    SET_EMPTY = 0,
    SET_HIDDEN = 1, /* a stack that an outline leaves out, or a state that depends on one */
    FLAGS_NONE = 0,
    /* Work is counted in units of about one node of a vocabulary walk. */
    WORK_PER_PLACE = 16,
};

struct place {
    uint32_t node;
    uint32_t needed;
    uint32_t room;
    uint32_t flags;      /* the number of a set of them */
    uint32_t ends_value; /* in a stack: whether EDGE_CALL_VALUE put it there */
    uint32_t stack;
};

struct places {
    const struct place *items;
    uint32_t count;
};

struct set_notes {
    uint32_t *moves;   /* by byte, or NULL */
    struct mask *mask; /* or NULL */
    /* The same set with each count that one token cannot use up made unlimited. It has the same
     * mask, so a long string needs one mask, and not one for each length. */
    uint32_t uncounted;
    uint32_t outline; /* or SET_EMPTY until it is known */
    uint32_t bytes;   /* of it and its stacks, with a stack counted as often as it is reached */
    uint32_t visit;
    uint32_t copy; /* its number in the store that it was copied to, or SET_EMPTY */
};

/* Running out of memory is remembered in `failed`, and gives SET_EMPTY or FLAGS_NONE. */
struct place_store {
    struct interner sets;
    struct interner flags;
    struct buffer notes;
    struct buffer scratch;
    struct buffer reached;
    uint32_t far_count; /* the least that is too large for one token to use up */
    uint32_t visit;
    uint64_t work;
    bool failed;
};

void place_store_init(struct place_store *store, uint32_t far_count,
                      const troupe_allocator *allocator);
void place_store_free(struct place_store *store);
size_t place_store_bytes(const struct place_store *store);

/* It lasts until the next set is made. */
static inline struct set_notes *set_notes(const struct place_store *store, uint32_t set)
{
    return (struct set_notes *)store->notes.bytes + set;
}

/* In order of node. They last as long as the store. */
static inline struct places set_places(const struct place_store *store, uint32_t set)
{
    const struct interned *entry = interner_entry(&store->sets, set);
    return (struct places){entry->key, entry->size / sizeof(struct place)};
}

/* Sorts by every field in turn, drops repeats, and returns how many are left. */
uint32_t places_sort(struct place_store *store, struct place *places, uint32_t count);
/* The set of some sorted places, less those whose counters allow nothing that another's do not.
 * It overwrites them. */
uint32_t set_make(struct place_store *store, struct place *places, uint32_t count);
/* The set with every stack from the innermost value outward hidden. */
uint32_t set_outline(struct place_store *store, uint32_t set);
/* Whether a set and all its stacks are small enough to keep: a few megabytes at most. */
bool set_fits(struct place_store *store, uint32_t set);
/* Returns its number in the other store. A store's sets can be copied to only one other. */
uint32_t set_copy(struct place_store *to, struct place_store *from, uint32_t set);

bool flags_include(const struct place_store *store, uint32_t flags, uint32_t flag);
uint32_t flags_with(struct place_store *store, uint32_t flags, uint32_t flag);
