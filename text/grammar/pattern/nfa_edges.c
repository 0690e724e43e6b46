/* The moves are laid out in one layer for each length up to the minimum, and the last layer stands
 * for all greater lengths. The maximum uses the counter: a character may be taken only if it leaves
 * room for the shortest path to a match, so there are no dead ends. */
#include "text/grammar/pattern/nfa_edges.h"

#include <string.h>

#include "runtime/integer.h"

#define NO_WAY UINT32_MAX

struct layers {
    struct grammar_builder *builder;
    enum spelling spelling;
    const struct move *moves;
    uint32_t move_count;
    uint32_t state_count;
    uint32_t last;
    /* By layer and state: the fewest characters to a match. NULL if there is no maximum. */
    uint32_t *distances;
};

/* Searches back from the match, one distance at a time. */
struct search {
    const struct layers *layers;
    uint32_t *first_into; /* by state: the first move into it, plus 1 */
    uint32_t *next_into;  /* by move: the next move into the same state, plus 1 */
    uint32_t *found;
    uint32_t found_count;
};

static void search_reach(struct search *s, uint32_t layer, uint32_t state, uint32_t distance)
{
    uint32_t at = layer * s->layers->state_count + state;
    if (s->layers->distances[at] != NO_WAY)
        return;
    s->layers->distances[at] = distance;
    s->found[s->found_count++] = at;
}

static void search_step_back(struct search *s, uint32_t at, uint32_t kind)
{
    const struct layers *l = s->layers;
    uint32_t layer = at / l->state_count;
    for (uint32_t i = s->first_into[at % l->state_count]; i; i = s->next_into[i - 1]) {
        const struct move *move = &l->moves[i - 1];
        if (move->kind != kind)
            continue;
        uint32_t distance = l->distances[at] + (kind == MOVE_CHARACTER);
        if (kind == EDGE_SKIP || layer == l->last)
            search_reach(s, layer, move->from, distance);
        if (kind == MOVE_CHARACTER && layer > 0)
            search_reach(s, layer - 1, move->from, distance);
    }
}

static bool distances_find(struct layers *l, struct arena *scratch)
{
    size_t count = (size_t)(l->last + 1) * l->state_count;
    l->distances = arena_new(scratch, count, sizeof(uint32_t));
    struct search s = {l, arena_new(scratch, l->state_count, sizeof(uint32_t)),
                       arena_new(scratch, l->move_count, sizeof(uint32_t)),
                       .found = arena_new(scratch, count, sizeof(uint32_t))};
    if (scratch->failed)
        return false;
    memset(l->distances, 0xFF, count * sizeof(uint32_t));
    for (uint32_t i = 0; i < l->move_count; i++) {
        if (l->moves[i].kind == MOVE_CHARACTER && !class_is_spelt(l->builder, l->moves[i].number))
            continue;
        s.next_into[i] = s.first_into[l->moves[i].to];
        s.first_into[l->moves[i].to] = i + 1;
    }
    search_reach(&s, l->last, NFA_MATCHED, 0);
    for (uint32_t first = 0, end; first < s.found_count; first = end) {
        for (end = first; end < s.found_count; end++)
            search_step_back(&s, s.found[end], EDGE_SKIP);
        for (uint32_t i = first; i < end; i++)
            search_step_back(&s, s.found[i], MOVE_CHARACTER);
    }
    return true;
}

/* `base` is the node of the first layer's state 0. */
static void move_add(const struct layers *l, uint32_t base, uint32_t layer, struct move move)
{
    bool takes_character = move.kind == MOVE_CHARACTER;
    uint32_t to = MIN(layer + takes_character, l->last) * l->state_count + move.to;
    struct grammar_edge edge = {base + layer * l->state_count + move.from,
                                move.to == NFA_RETURN ? GRAMMAR_END : base + to,
                                .number = move.number, .kind = (uint16_t)move.kind};
    if (l->distances && l->distances[to] == NO_WAY)
        return;
    if (takes_character && l->distances)
        edge.from = builder_then(l->builder, edge.from, EDGE_COUNT, l->distances[to]);
    if (takes_character)
        class_add(l->builder, edge.from, edge.to, move.number, l->spelling);
    else if (move.kind == EDGE_CALL)
        builder_call(l->builder, edge.from, edge.to, base + move.number);
    else
        builder_edge(l->builder, edge);
}

static uint32_t layers_add(const struct layers *l, uint32_t from, uint32_t max)
{
    struct grammar_builder *builder = l->builder;
    uint32_t base = builder->last_node + 1;
    for (size_t i = 0; i < (size_t)(l->last + 1) * l->state_count; i++)
        builder_node(builder);
    for (uint32_t layer = 0; layer <= l->last && !builder_has_failed(builder); layer++) {
        for (uint32_t i = 0; i < l->move_count; i++)
            move_add(l, base, layer, l->moves[i]);
    }
    builder_skip(builder, builder_then_counter(builder, from, 0, max), base + NFA_START);
    return builder_then(builder, base + l->last * l->state_count + NFA_MATCHED, EDGE_IF_ENOUGH, 0);
}

uint32_t nfa_then_edges(const struct nfa *nfa, uint32_t from, struct counts lengths,
                        enum spelling spelling)
{
    struct grammar_builder *builder = nfa->builder;
    struct layers l = {builder,
                       spelling,
                       (const struct move *)nfa->moves.bytes,
                       (uint32_t)BUFFER_COUNT(&nfa->moves, struct move),
                       nfa->state_count,
                       .last = lengths.min};
    uint32_t end = builder_node(builder); /* nothing leads here if no text fits */
    if (lengths.min > lengths.max ||
        !builder_spend(builder, ((uint64_t)lengths.min + 1) * MAX(l.state_count, l.move_count)))
        return end;
    struct arena scratch = {.allocator = builder->edges.allocator};
    if (lengths.max != COUNT_UNLIMITED && !distances_find(&l, &scratch))
        builder->edges.failed = true;
    else if (!l.distances || l.distances[NFA_START] <= lengths.max)
        end = layers_add(&l, from, lengths.max);
    arena_free(&scratch);
    return end;
}
