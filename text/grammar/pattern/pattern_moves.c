/* The moves are laid out in one layer for each length up to the minimum, and the last layer stands
 * for all greater lengths. The maximum uses the counter: a character may be taken only if it leaves
 * room for the shortest path to a match, so there are no dead ends. */
#include "text/grammar/pattern/pattern_moves.h"

#include <string.h>

#include "runtime/integer.h"

#define NO_WAY UINT32_MAX

struct layers {
    const struct grammar_edge *moves;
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

static void search_step_back(struct search *s, uint32_t at, enum edge_kind kind)
{
    const struct layers *l = s->layers;
    uint32_t layer = at / l->state_count;
    for (uint32_t i = s->first_into[at % l->state_count]; i; i = s->next_into[i - 1]) {
        const struct grammar_edge *move = &l->moves[i - 1];
        if (move->kind != kind)
            continue;
        uint32_t distance = l->distances[at] + (kind == EDGE_CALL);
        if (kind == EDGE_SKIP || layer == l->last)
            search_reach(s, layer, move->from, distance);
        if (kind == EDGE_CALL && layer > 0)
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
        s.next_into[i] = s.first_into[l->moves[i].to];
        s.first_into[l->moves[i].to] = i + 1;
    }
    search_reach(&s, l->last, PATTERN_MATCHED, 0);
    for (uint32_t first = 0, end; first < s.found_count; first = end) {
        for (end = first; end < s.found_count; end++)
            search_step_back(&s, s.found[end], EDGE_SKIP);
        for (uint32_t i = first; i < end; i++)
            search_step_back(&s, s.found[i], EDGE_CALL);
    }
    return true;
}

/* `base` is the node of the first layer's state 0. */
static void move_add(struct grammar_builder *builder, const struct layers *l, uint32_t base,
                     uint32_t layer, struct grammar_edge move)
{
    bool takes_character = move.kind == EDGE_CALL && move.rule;
    uint32_t to = MIN(layer + takes_character, l->last) * l->state_count + move.to;
    move.from += base + layer * l->state_count;
    move.to = move.to == PATTERN_RETURN ? GRAMMAR_END : base + to;
    if (move.kind == EDGE_CALL && !move.rule) {
        move.rule = base + move.number;
        move.number = 0;
    }
    if (takes_character && l->distances) {
        if (l->distances[to] == NO_WAY)
            return;
        move.from = builder_then(builder, move.from, EDGE_COUNT, l->distances[to]);
    }
    builder_edge(builder, move);
}

static void layers_add(struct grammar_builder *builder, uint32_t from, const struct layers *l,
                       uint32_t max)
{
    uint32_t base = builder->last_node + 1;
    for (size_t i = 0; i < (size_t)(l->last + 1) * l->state_count; i++)
        builder_node(builder);
    for (uint32_t layer = 0; layer <= l->last && !builder_has_failed(builder); layer++) {
        for (uint32_t i = 0; i < l->move_count; i++)
            move_add(builder, l, base, layer, l->moves[i]);
    }
    uint32_t opened = builder_then_counter(builder, builder_then_text(builder, from, "\""), 0, max);
    builder_skip(builder, opened, base + PATTERN_START);
    builder_bytes(builder, base + l->last * l->state_count + PATTERN_MATCHED, GRAMMAR_END, '"',
                  '"');
}

void pattern_moves_add(struct grammar_builder *builder, uint32_t from,
                       const struct pattern_moves *moves, uint32_t min, uint32_t max)
{
    struct layers l = {(const struct grammar_edge *)moves->list.bytes,
                       (uint32_t)(moves->list.size / sizeof(struct grammar_edge)),
                       moves->state_count, .last = min};
    if (min > max ||
        !builder_spend(builder, ((uint64_t)min + 1) * MAX(l.state_count, l.move_count)))
        return;
    struct arena scratch = {.allocator = builder->edges.allocator};
    if (max != COUNT_UNLIMITED && !distances_find(&l, &scratch))
        builder->edges.failed = true;
    else if (!l.distances || l.distances[PATTERN_START] <= max)
        layers_add(builder, from, &l, max);
    arena_free(&scratch);
}
