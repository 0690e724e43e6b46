/* Collects a grammar's edges, trims its dead ends, and packs it. */
#include "text/grammar/grammar.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"

struct sketch sketch_empty(const troupe_allocator *allocator, uint32_t most_edges)
{
    struct sketch sketch = {.edges.allocator = allocator, .most_edges = most_edges};
    for (int kind = 0; kind < SHARED_KINDS; kind++)
        sketch.shared_nodes[kind] = interner_empty(allocator);
    return sketch;
}

void sketch_free(struct sketch *sketch)
{
    buffer_free(&sketch->edges);
    for (int kind = 0; kind < SHARED_KINDS; kind++)
        interner_free(&sketch->shared_nodes[kind]);
}

bool sketch_spend(struct sketch *sketch, uint64_t effort)
{
    sketch->effort += effort;
    sketch->is_too_large |= sketch->effort > (uint64_t)EFFORT_PER_EDGE * sketch->most_edges;
    return !sketch_has_failed(sketch);
}

void sketch_edge(struct sketch *sketch, struct grammar_edge edge)
{
    sketch->is_too_large |= sketch->edges.size / sizeof edge == sketch->most_edges;
    if (!sketch->is_too_large)
        buffer_append(&sketch->edges, &edge, sizeof edge);
}

uint32_t sketch_node(struct sketch *sketch)
{
    sketch->is_too_large |= sketch->last_node == sketch->most_edges;
    return sketch->is_too_large ? sketch->last_node : ++sketch->last_node;
}

bool sketch_shared_node(struct sketch *sketch, enum shared_kind kind, const void *key, size_t size,
                        uint32_t *node)
{
    struct interner *shared = &sketch->shared_nodes[kind];
    uint32_t number;
    *node = sketch->last_node;
    if (!sketch_spend(sketch, 1))
        return false;
    if (!interner_add(shared, key, size, &number)) {
        sketch->edges.failed = true;
        return false;
    }
    uint32_t *known = &interner_entry(shared, number)->value;
    bool is_new = *known == 0;
    if (is_new)
        *known = sketch_node(sketch);
    *node = *known;
    return is_new;
}

void sketch_bytes(struct sketch *sketch, uint32_t from, uint32_t to, uint8_t low, uint8_t high)
{
    sketch_edge(sketch,
                (struct grammar_edge){from, to, .kind = EDGE_BYTES, .low = low, .high = high});
}

void sketch_skip(struct sketch *sketch, uint32_t from, uint32_t to)
{
    sketch_edge(sketch, (struct grammar_edge){from, to, .kind = EDGE_SKIP});
}

void sketch_call(struct sketch *sketch, uint32_t from, uint32_t to, uint32_t rule)
{
    sketch_edge(sketch, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL});
}

uint32_t sketch_then_bytes(struct sketch *sketch, uint32_t from, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size && !sketch_has_failed(sketch); i++) {
        uint32_t to = sketch_node(sketch);
        sketch_bytes(sketch, from, to, (uint8_t)bytes[i], (uint8_t)bytes[i]);
        from = to;
    }
    return from;
}

uint32_t sketch_then_text(struct sketch *sketch, uint32_t from, const char *text)
{
    return sketch_then_bytes(sketch, from, text, strlen(text));
}

uint32_t sketch_then_shared_text(struct sketch *sketch, uint32_t from, const char *text)
{
    for (; *text && !sketch_has_failed(sketch); text++) {
        uint32_t key[] = {from, (uint8_t)*text};
        if (sketch_shared_node(sketch, SHARED_BYTE, key, sizeof key, &from))
            sketch_bytes(sketch, key[0], from, (uint8_t)*text, (uint8_t)*text);
    }
    return from;
}

uint32_t sketch_before_bytes(struct sketch *sketch, uint32_t to, uint8_t low, uint8_t high)
{
    uint32_t key[] = {to, low, high};
    uint32_t from;
    if (sketch_shared_node(sketch, SHARED_BYTES_BEFORE, key, sizeof key, &from))
        sketch_bytes(sketch, from, to, low, high);
    return from;
}

uint32_t sketch_then(struct sketch *sketch, uint32_t from, enum edge_kind kind, uint32_t number)
{
    uint32_t to = sketch_node(sketch);
    sketch_edge(sketch, (struct grammar_edge){from, to, .number = number, .kind = kind});
    return to;
}

uint32_t sketch_then_counter(struct sketch *sketch, uint32_t from, uint32_t needed, uint32_t room)
{
    if (needed > 0)
        from = sketch_then(sketch, from, EDGE_SET_NEEDED, needed);
    return sketch_then(sketch, from, EDGE_SET_ROOM, room);
}

uint32_t sketch_then_value(struct sketch *sketch, uint32_t from, uint32_t rule)
{
    uint32_t to = sketch_node(sketch);
    sketch_edge(sketch, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL_VALUE});
    return to;
}

uint32_t sketch_then_call(struct sketch *sketch, uint32_t from, uint32_t rule)
{
    uint32_t to = sketch_node(sketch);
    sketch_call(sketch, from, to, rule);
    return to;
}

uint32_t sketch_then_maybe(struct sketch *sketch, uint32_t from, uint32_t rule)
{
    uint32_t to = sketch_then_call(sketch, from, rule);
    sketch_skip(sketch, from, to);
    return to;
}

size_t grammar_bytes(const struct grammar *grammar)
{
    return offsetof(struct grammar, first_edges) + (grammar->node_count + 1) * sizeof(uint32_t) +
           grammar->edge_count * sizeof(struct grammar_edge);
}

/* An edge that calls no rule names GRAMMAR_END as one, and that is always live. */
static bool edge_is_live(const struct grammar_edge *edge, const bool *is_live)
{
    return is_live[edge->to] && is_live[edge->rule];
}

/* Works back from the end. Each edge waits in two lists: its target's and its rule's. */
static const bool *live_nodes_find(const struct grammar_edge *edges, size_t edge_count,
                                   uint32_t node_count, struct arena *scratch)
{
    bool *is_live = arena_new(scratch, node_count, sizeof *is_live);
    uint32_t *pending = arena_new(scratch, node_count, sizeof *pending);
    uint32_t *first_waiter = arena_new(scratch, node_count, sizeof *first_waiter);
    uint32_t *next_waiter = arena_new(scratch, 2 * edge_count + 1, sizeof *next_waiter);
    if (scratch->failed)
        return NULL;
    for (uint32_t waiter = 1; waiter <= 2 * edge_count; waiter++) {
        const struct grammar_edge *edge = &edges[(waiter - 1) / 2];
        uint32_t node = waiter % 2 ? edge->to : edge->rule;
        next_waiter[waiter] = first_waiter[node];
        first_waiter[node] = waiter;
    }
    is_live[GRAMMAR_END] = true;
    pending[0] = GRAMMAR_END;
    for (uint32_t count = 1; count > 0;) {
        for (uint32_t waiter = first_waiter[pending[--count]]; waiter;
             waiter = next_waiter[waiter]) {
            const struct grammar_edge *edge = &edges[(waiter - 1) / 2];
            if (!is_live[edge->from] && edge_is_live(edge, is_live)) {
                is_live[edge->from] = true;
                pending[count++] = edge->from;
            }
        }
    }
    return is_live;
}

static const struct grammar *grammar_pack(struct grammar *header, const struct grammar_edge *edges,
                                          size_t count, const bool *is_live, struct arena *arena)
{
    for (size_t i = 0; i < count; i++) {
        header->edge_count += edge_is_live(&edges[i], is_live);
        if (edges[i].kind == EDGE_COUNT)
            header->most_spare = MAX(header->most_spare, edges[i].number);
    }
    struct grammar *grammar = arena_new(arena, 1, grammar_bytes(header));
    if (!grammar)
        return NULL;
    memcpy(grammar, header, offsetof(struct grammar, first_edges));
    uint32_t *places = grammar->first_edges;
    for (size_t i = 0; i < count; i++)
        places[edges[i].from] += edge_is_live(&edges[i], is_live);
    for (uint32_t node = 0; node < grammar->node_count; node++)
        places[node + 1] += places[node];
    struct grammar_edge *sorted = (struct grammar_edge *)grammar_edges(grammar);
    for (size_t i = 0; i < count; i++) {
        if (edge_is_live(&edges[i], is_live))
            sorted[--places[edges[i].from]] = edges[i];
    }
    grammar->hash = XXH64(grammar, grammar_bytes(grammar), 0);
    return grammar;
}

const struct grammar *sketch_finish(const struct sketch *sketch, uint32_t start,
                                    struct arena *arena, struct error *error)
{
    if (sketch->is_too_large) {
        error_format(error, TROUPE_UNSUPPORTED, NULL,
                     "it is too large: its grammar has over %u edges. Make the schema smaller, "
                     "or lower the counts and lengths of its patterns",
                     sketch->most_edges);
        return NULL;
    }
    const struct grammar_edge *edges = (const struct grammar_edge *)sketch->edges.bytes;
    size_t count = sketch->edges.size / sizeof *edges;
    struct grammar header = {.start = start, .node_count = sketch->last_node + 1};
    struct arena scratch = {.allocator = arena->allocator};
    const bool *is_live =
        sketch->edges.failed ? NULL : live_nodes_find(edges, count, header.node_count, &scratch);
    const struct grammar *grammar = NULL;
    if (is_live && !is_live[start])
        error_format(error, TROUPE_INVALID, NULL, "no text can satisfy it");
    else if (!is_live || !(grammar = grammar_pack(&header, edges, count, is_live, arena)))
        *error = error_out_of_memory;
    arena_free(&scratch);
    return grammar;
}
