/* Walks the trie. A walk's progress is saved as a position in the trie, so it stays valid when the
 * states that the walk has met are discarded. */
#include "text/grammar/mask.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    FIRST_UNDECIDED = 64,
    WIDE_RANGE = 16, /* an edge that takes this many bytes makes an outline worthwhile */
};

struct mask {
    bool is_made;
    uint32_t next_node;
    /* In an outline's mask: the trie nodes at which the answer starts to depend on a hidden
     * stack. */
    uint32_t *undecided;
    uint32_t undecided_count;
    uint32_t undecided_capacity;
    uint32_t next_undecided; /* in any other mask: the next of its outline's undecided nodes */
    uint32_t bits[];
};

struct walk {
    struct automaton *automaton;
    const struct trie *trie;
    struct mask *mask;
    uint64_t work_end;
    bool has_advanced;
    struct error *error;
    uint32_t known_depth; /* the deepest level that has been set */
    /* By depth: the state that the bytes of a node and its ancestors lead to. Level 0 has no
     * node. */
    struct level {
        uint32_t node;
        uint32_t state;
        const uint32_t *moves;
    } * path;
};

static size_t bits_bytes(const struct trie *trie)
{
    return divide_up(trie->token_count, 32) * sizeof(uint32_t);
}

/* The mask starts as a copy of `bits`, unless that is NULL. Returns NULL if memory ran out. */
static struct mask *mask_new(struct automaton *a, uint32_t state, const struct trie *trie,
                             const uint32_t *bits)
{
    struct mask *mask = arena_new(&a->arena, 1, sizeof *mask + bits_bytes(trie));
    a->store.work += bits_bytes(trie) / 16;
    a->store.failed |= !mask;
    if (mask && bits)
        memcpy(mask->bits, bits, bits_bytes(trie));
    return set_info(&a->store, state)->mask = mask;
}

static bool undecided_add(struct automaton *a, struct mask *mask, uint32_t node)
{
    if (mask->undecided_count == mask->undecided_capacity) {
        uint32_t capacity = MAX(2 * mask->undecided_capacity, FIRST_UNDECIDED);
        uint32_t *nodes = arena_new(&a->arena, capacity, sizeof *nodes);
        a->store.failed |= !nodes;
        if (!nodes)
            return false;
        if (mask->undecided_count)
            memcpy(nodes, mask->undecided, mask->undecided_count * sizeof *nodes);
        mask->undecided = nodes;
        mask->undecided_capacity = capacity;
    }
    mask->undecided[mask->undecided_count++] = node;
    return true;
}

static bool level_set(struct walk *w, uint32_t depth, uint32_t node, uint32_t state)
{
    const uint32_t *moves = set_info(&w->automaton->store, state)->moves;
    w->path[depth] =
        (struct level){node, state, moves ? moves : automaton_moves(w->automaton, state)};
    w->known_depth = depth;
    return w->path[depth].moves || error_no_memory(w->error);
}

/* Sets the levels that lead to a node. */
static bool path_restore(struct walk *w, uint32_t node)
{
    const struct trie_node *nodes = w->trie->nodes;
    uint32_t depth = nodes[node].depth;
    uint32_t kept = depth;
    for (uint32_t above = nodes[node].parent;
         kept > 0 && (kept > w->known_depth || w->path[kept].node != above);
         above = nodes[above].parent)
        w->path[kept--].node = above;
    for (; kept < depth; kept++) {
        uint32_t above = w->path[kept + 1].node;
        uint32_t state = w->path[kept].state;
        if (!automaton_move(w->automaton, &state, nodes[above].byte, w->error) ||
            !level_set(w, kept + 1, above, state))
            return false;
    }
    return true;
}

static bool walk_must_stop(const struct walk *w)
{
    return w->has_advanced && w->automaton->store.work >= w->work_end;
}

/* Tries the nodes from the mask's next_node up to `end`. */
static enum mask_outcome nodes_walk(struct walk *w, uint32_t end)
{
    struct automaton *a = w->automaton;
    struct mask *mask = w->mask;
    const struct trie_node *nodes = w->trie->nodes;
    if (mask->next_node < end && !walk_must_stop(w) && !path_restore(w, mask->next_node))
        return MASK_FAILED;
    for (uint32_t i = mask->next_node; i < end; mask->next_node = i, w->has_advanced = true) {
        if (walk_must_stop(w))
            return MASK_UNFINISHED;
        a->store.work++;
        const struct trie_node *node = &nodes[i];
        const struct level *level = &w->path[node->depth];
        uint32_t state = level->moves[node->byte];
        if (state == STATE_UNKNOWN) {
            state = level->state;
            if (!automaton_move(a, &state, node->byte, w->error))
                return MASK_FAILED;
        }
        if (state == SET_HIDDEN && !undecided_add(a, mask, i))
            return MASK_FAILED;
        if (state == STATE_DEAD || state == SET_HIDDEN) {
            i = node->after;
            continue;
        }
        if (node->token >= 0)
            mask->bits[node->token / 32] |= 1U << node->token % 32;
        if (i + 1 < node->after && !level_set(w, node->depth + 1, i, state))
            return MASK_FAILED;
        i++;
    }
    return MASK_MADE;
}

/* Tries every token, or only those that `outline` left undecided. */
static enum mask_outcome state_walk(struct walk *w, uint32_t state, const struct mask *outline)
{
    struct automaton *a = w->automaton;
    struct mask *mask = set_info(&a->store, state)->mask;
    if (mask && mask->is_made)
        return MASK_MADE;
    w->mask = mask = mask ? mask : mask_new(a, state, w->trie, outline ? outline->bits : NULL);
    if (!mask || !level_set(w, 0, 0, state))
        return MASK_FAILED;
    enum mask_outcome outcome = outline ? MASK_MADE : nodes_walk(w, w->trie->node_count);
    while (outline && outcome == MASK_MADE && mask->next_undecided < outline->undecided_count) {
        uint32_t node = outline->undecided[mask->next_undecided];
        mask->next_node = MAX(mask->next_node, node);
        outcome = nodes_walk(w, w->trie->nodes[node].after);
        mask->next_undecided += outcome == MASK_MADE;
    }
    mask->is_made = outcome == MASK_MADE;
    return outcome;
}

/* A state that takes few bytes has a short walk, and is its own outline. */
static uint32_t outline_choose(struct automaton *a, uint32_t state)
{
    const struct grammar *grammar = a->grammar;
    struct item_list items = set_items(&a->store, state);
    for (uint32_t at = 0; at < items.count; at++) {
        uint32_t node = items.list[at].node;
        for (uint32_t i = grammar->first_edges[node]; i < grammar->first_edges[node + 1]; i++) {
            const struct grammar_edge *edge = &grammar_edges(grammar)[i];
            a->store.work++;
            if (edge->high - edge->low >= WIDE_RANGE)
                return set_outline(&a->store, state);
        }
    }
    return state;
}

enum mask_outcome mask_make(struct automaton *a, uint32_t state, const struct trie *trie,
                            uint64_t work_end, const uint32_t **bits, struct error *error)
{
    state = set_info(&a->store, state)->uncounted;
    const struct mask *known = set_info(&a->store, state)->mask;
    enum mask_outcome outcome = MASK_MADE;
    if (!known || !known->is_made) {
        struct level path[TRIE_MAX_DEPTH];
        struct walk w = {a, trie, .work_end = work_end, .error = error, .path = path};
        uint32_t outline = outline_choose(a, state);
        outcome = a->store.failed ? MASK_FAILED : state_walk(&w, outline, NULL);
        if (outcome == MASK_MADE)
            outcome = state_walk(&w, state, set_info(&a->store, outline)->mask);
    }
    if (a->store.failed) {
        *error = error_out_of_memory;
        return MASK_FAILED;
    }
    if (outcome == MASK_MADE)
        *bits = set_info(&a->store, state)->mask->bits;
    return outcome;
}

static void mask_copy(struct automaton *to, struct automaton *from, uint32_t state,
                      const struct trie *trie)
{
    const struct mask *old = set_info(&from->store, state)->mask;
    uint32_t copy = old ? set_copy(&to->store, &from->store, state) : STATE_DEAD;
    if (!old || to->store.failed || set_info(&to->store, copy)->mask)
        return;
    struct mask *mask = mask_new(to, copy, trie, old->bits);
    if (!mask)
        return;
    mask->is_made = old->is_made;
    mask->next_node = old->next_node;
    mask->next_undecided = old->next_undecided;
    for (uint32_t i = 0; i < old->undecided_count && undecided_add(to, mask, old->undecided[i]);)
        i++;
}

uint32_t mask_state_copy(struct automaton *to, struct automaton *from, uint32_t state,
                         const struct trie *trie)
{
    uint32_t uncounted = set_info(&from->store, state)->uncounted;
    mask_copy(to, from, uncounted, trie);
    mask_copy(to, from, set_info(&from->store, uncounted)->outline, trie);
    return set_copy(&to->store, &from->store, state);
}
