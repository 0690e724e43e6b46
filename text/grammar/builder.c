/* Collects a grammar's edges, trims its dead ends, and packs it. */
#include "text/grammar/builder.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"

struct grammar_builder builder_empty(const troupe_allocator *allocator, uint32_t max_edges)
{
    struct grammar_builder builder = {.edges.allocator = allocator, .max_edges = max_edges};
    for (int kind = 0; kind < SHARED_KINDS; kind++)
        builder.shared_nodes[kind] = interner_empty(allocator);
    builder.classes = interner_empty(allocator);
    return builder;
}

void builder_free(struct grammar_builder *builder)
{
    buffer_free(&builder->edges);
    interner_free(&builder->classes);
    for (int kind = 0; kind < SHARED_KINDS; kind++)
        interner_free(&builder->shared_nodes[kind]);
}

bool builder_spend(struct grammar_builder *builder, uint64_t effort)
{
    builder->effort += effort;
    builder->is_too_large |= builder->effort > (uint64_t)EFFORT_PER_EDGE * builder->max_edges;
    return !builder_has_failed(builder);
}

bool builder_intern(struct grammar_builder *builder, struct interner *interner, const void *key,
                    size_t size, uint32_t *number)
{
    if (builder_spend(builder, 1 + size / 32))
        builder->edges.failed = !interner_add(interner, key, size, number);
    return !builder_has_failed(builder);
}

void builder_edge(struct grammar_builder *builder, struct grammar_edge edge)
{
    builder->is_too_large |= builder->edges.size / sizeof edge == builder->max_edges;
    if (!builder->is_too_large)
        buffer_append(&builder->edges, &edge, sizeof edge);
}

uint32_t builder_node(struct grammar_builder *builder)
{
    builder->is_too_large |= builder->last_node == builder->max_edges;
    return builder->is_too_large ? builder->last_node : ++builder->last_node;
}

bool builder_shared_node(struct grammar_builder *builder, enum shared_kind kind, const void *key,
                         size_t size, uint32_t *node)
{
    struct interner *shared = &builder->shared_nodes[kind];
    uint32_t number;
    *node = builder->last_node;
    if (!builder_intern(builder, shared, key, size, &number))
        return false;
    uint32_t *known = &interner_entry(shared, number)->value;
    bool is_new = *known == 0;
    if (is_new)
        *known = builder_node(builder);
    *node = *known;
    return is_new;
}

void builder_bytes(struct grammar_builder *builder, uint32_t from, uint32_t to, uint8_t low,
                   uint8_t high)
{
    builder_edge(builder,
                 (struct grammar_edge){from, to, .kind = EDGE_BYTES, .low = low, .high = high});
}

void builder_skip(struct grammar_builder *builder, uint32_t from, uint32_t to)
{
    builder_edge(builder, (struct grammar_edge){from, to, .kind = EDGE_SKIP});
}

void builder_call(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t rule)
{
    builder_edge(builder, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL});
}

void builder_commit(struct grammar_builder *builder, uint32_t node)
{
    builder_edge(builder, (struct grammar_edge){node, node, .kind = EDGE_COMMIT});
}

/* The test of a flag that is never set keeps the node from being trimmed as a dead end. */
void builder_forbid(struct grammar_builder *builder, uint32_t node)
{
    builder_commit(builder, node);
    builder_skip(builder, builder_then(builder, node, EDGE_IF_FLAG, UINT32_MAX), GRAMMAR_END);
}

uint32_t builder_then_bytes(struct grammar_builder *builder, uint32_t from, const char *bytes,
                            size_t size)
{
    for (size_t i = 0; i < size && !builder_has_failed(builder); i++) {
        uint32_t to = builder_node(builder);
        builder_bytes(builder, from, to, (uint8_t)bytes[i], (uint8_t)bytes[i]);
        from = to;
    }
    return from;
}

uint32_t builder_then_text(struct grammar_builder *builder, uint32_t from, const char *text)
{
    return builder_then_bytes(builder, from, text, strlen(text));
}

uint32_t builder_then_shared_text(struct grammar_builder *builder, uint32_t from, const char *text)
{
    for (; *text && !builder_has_failed(builder); text++) {
        uint32_t key[] = {from, (uint8_t)*text};
        if (builder_shared_node(builder, SHARED_BYTE, key, sizeof key, &from))
            builder_bytes(builder, key[0], from, (uint8_t)*text, (uint8_t)*text);
    }
    return from;
}

uint32_t builder_before_bytes(struct grammar_builder *builder, uint32_t to, uint8_t low,
                              uint8_t high)
{
    uint32_t key[] = {to, low, high};
    uint32_t from;
    if (builder_shared_node(builder, SHARED_BYTES_BEFORE, key, sizeof key, &from))
        builder_bytes(builder, from, to, low, high);
    return from;
}

uint32_t builder_then(struct grammar_builder *builder, uint32_t from, enum edge_kind kind,
                      uint32_t number)
{
    uint32_t to = builder_node(builder);
    builder_edge(builder, (struct grammar_edge){from, to, .number = number, .kind = kind});
    return to;
}

uint32_t builder_then_counter(struct grammar_builder *builder, uint32_t from, uint32_t needed,
                              uint32_t room)
{
    if (needed > 0)
        from = builder_then(builder, from, EDGE_SET_NEEDED, needed);
    return builder_then(builder, from, EDGE_SET_ROOM, room);
}

uint32_t builder_then_value(struct grammar_builder *builder, uint32_t from, uint32_t rule)
{
    uint32_t to = builder_node(builder);
    builder_edge(builder, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL_VALUE});
    return to;
}

uint32_t builder_then_call(struct grammar_builder *builder, uint32_t from, uint32_t rule)
{
    uint32_t to = builder_node(builder);
    builder_call(builder, from, to, rule);
    return to;
}

uint32_t builder_then_maybe(struct grammar_builder *builder, uint32_t from, uint32_t rule)
{
    uint32_t to = builder_then_call(builder, from, rule);
    builder_skip(builder, from, to);
    return to;
}

/* An edge that calls no rule has GRAMMAR_END as its rule, and that node is always live. */
static bool edge_is_live(const struct grammar_edge *edge, const bool *is_live)
{
    return is_live[edge->to] && is_live[edge->rule];
}

/* Finds the nodes that can reach the end, working back from it. Each edge waits in two lists: its
 * target's and its rule's. */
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
        header->may_relax |= edges[i].kind == EDGE_IF_RELAXED;
        if (edges[i].kind == EDGE_COUNT)
            header->max_spare = MAX(header->max_spare, edges[i].number);
    }
    struct grammar *grammar = arena_new(arena, 1, grammar_bytes(header));
    if (!grammar)
        return NULL;
    memcpy(grammar, header, offsetof(struct grammar, first_edges));
    uint32_t *ends = grammar->first_edges;
    for (size_t i = 0; i < count; i++)
        ends[edges[i].from] += edge_is_live(&edges[i], is_live);
    for (uint32_t node = 0; node < grammar->node_count; node++)
        ends[node + 1] += ends[node];
    struct grammar_edge *sorted = (struct grammar_edge *)grammar_edges(grammar);
    /* A node's edges are placed from last to first. */
    for (int is_commit = 0; is_commit <= 1; is_commit++) {
        for (size_t i = 0; i < count; i++) {
            if ((edges[i].kind == EDGE_COMMIT) == is_commit && edge_is_live(&edges[i], is_live))
                sorted[--ends[edges[i].from]] = edges[i];
        }
    }
    grammar->hash = XXH64(grammar, grammar_bytes(grammar), 0);
    return grammar;
}

bool builder_check(const struct grammar_builder *builder, struct error *error)
{
    if (builder->edges.failed)
        return error_no_memory(error);
    return !builder->is_too_large ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "it is too large: its grammar has over %u edges. Make the schema smaller, "
                     "combine fewer alternatives, or lower the repetition in its patterns",
                     builder->max_edges);
}

const struct grammar *builder_finish(const struct grammar_builder *builder, uint32_t start,
                                     struct arena *arena, struct error *error)
{
    if (!builder_check(builder, error))
        return NULL;
    const struct grammar_edge *edges = (const struct grammar_edge *)builder->edges.bytes;
    size_t count = builder->edges.size / sizeof *edges;
    struct grammar header = {.start = start, .node_count = builder->last_node + 1};
    struct arena scratch = {.allocator = arena->allocator};
    const bool *is_live = live_nodes_find(edges, count, header.node_count, &scratch);
    const struct grammar *grammar = NULL;
    if (is_live && !is_live[start])
        error_format(error, TROUPE_INVALID, NULL, "no text can satisfy it");
    else if (!is_live || !(grammar = grammar_pack(&header, edges, count, is_live, arena)))
        *error = error_out_of_memory;
    arena_free(&scratch);
    return grammar;
}
