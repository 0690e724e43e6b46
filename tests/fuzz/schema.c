/* The input is a JSON schema, compiled in both modes; the lenient one never fails. Any path through
 * its grammar goes on until it may end, and is JSON. The grammar is the same under a small limit
 * that allows it, a state is as good as its copy, and the relaxed grammar allows the same path.
 */
#include "text/grammar/schema/schema.h"

#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "text/grammar/automaton.h"

enum {
    MAX_BYTES = 200,
    PATHS = 4,
    AUTOMATA = 3,
    FEW_EDGES = 2000,
};

/* Where every key is a listed one, none comes twice. */
static void text_check(const uint8_t *text, size_t size, bool is_closed)
{
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_t *value = json_loadb((const char *)text, size,
                               flags | (is_closed ? JSON_REJECT_DUPLICATES : 0), NULL);
    REQUIRE(value);
    json_decref(value);
}

/* An unlisted key is the only value that a colon follows. */
static bool takes_any_key(const struct grammar *grammar)
{
    const struct grammar_edge *edges = grammar_edges(grammar);
    for (uint32_t i = 0; i < grammar->edge_count; i++) {
        const struct grammar_edge *next = &edges[i];
        while (edges[i].kind == EDGE_CALL_VALUE && grammar_has_edges(grammar, next->to) &&
               (next == &edges[i] || next->kind >= EDGE_SET_FLAG))
            next = &edges[grammar->first_edges[next->to]];
        if (next != &edges[i] && next->kind == EDGE_BYTES && next->low == ':')
            return true;
    }
    return false;
}

/* Part of the way along, the path goes on in the second automaton. The third is relaxed. */
static void path_take(struct automaton automata[AUTOMATA], uint64_t seed, bool is_closed)
{
    struct automaton *automaton = automata;
    struct error error;
    uint32_t state;
    uint32_t relaxed;
    uint8_t text[MAX_BYTES];
    size_t copy_at = seed % 32;
    if (!automaton_start(automaton, &state, &error))
        return;
    automata[2].is_relaxed = true;
    REQUIRE(automaton_start(&automata[2], &relaxed, &error));
    for (size_t size = 0; size < MAX_BYTES; size++) {
        if (size == copy_at)
            state = set_copy(&(automaton = &automata[1])->store, &automata[0].store, state);
        if (automaton_accepts(automaton, state))
            text_check(text, size, is_closed);
        seed = seed * 6364136223846793005U + 1;
        /* Punctuation is tried first half the time, or few paths would leave a string. */
        uint8_t first = seed >> 55 & 1 ? (uint8_t) "\",]}"[seed >> 53 & 3] : (uint8_t)(seed >> 56);
        uint32_t next = STATE_DEAD;
        for (unsigned tried = 0; next == STATE_DEAD && tried <= UINT8_MAX; tried++) {
            text[size] = (uint8_t)(first + tried * 101);
            next = state;
            if (!automaton_move(automaton, &next, text[size], &error))
                return;
        }
        REQUIRE(next != STATE_DEAD || automaton_accepts(automaton, state));
        if (next == STATE_DEAD)
            return;
        state = next;
        REQUIRE(automaton_move(&automata[2], &relaxed, text[size], &error) &&
                relaxed != STATE_DEAD);
    }
}

static const struct grammar *compile(struct schema_target target, uint32_t max_edges,
                                     struct arena *arena, bool *is_closed)
{
    struct grammar_builder builder = builder_empty(&allocator_system, max_edges);
    struct json_rules rules = json_rules_make(&builder);
    struct error error;
    uint32_t rule;
    const struct grammar *grammar = schema_compile_target(&rules, target, &rule, &error)
                                        ? builder_finish(&builder, rule, arena, &error)
                                        : NULL;
    REQUIRE(grammar || error.status == TROUPE_INVALID || error.status == TROUPE_UNSUPPORTED);
    *is_closed = grammar && !takes_any_key(grammar);
    builder_free(&builder);
    return grammar;
}

static void target_check(struct schema_target target)
{
    struct arena arena = {.allocator = &allocator_system};
    bool is_closed;
    const struct grammar *small = compile(target, FEW_EDGES, &arena, &is_closed);
    const struct grammar *grammar = compile(target, GRAMMAR_MAX_EDGES, &arena, &is_closed);
    REQUIRE(grammar || target.mode == SCHEMA_EXACT);
    REQUIRE(!small || (grammar && grammar_bytes(small) == grammar_bytes(grammar) &&
                       memcmp(small, grammar, grammar_bytes(small)) == 0));
    for (uint64_t path = 0; grammar && path < PATHS; path++) {
        struct automaton automata[AUTOMATA];
        for (int i = 0; i < AUTOMATA; i++)
            automaton_init(&automata[i], grammar, 1, &allocator_system);
        path_take(automata, grammar->hash + path, is_closed);
        for (int i = 0; i < AUTOMATA; i++)
            automaton_free(&automata[i]);
    }
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_t *schema = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!schema)
        return 0;
    target_check((struct schema_target){schema, .mode = SCHEMA_EXACT});
    target_check((struct schema_target){schema, .mode = SCHEMA_LENIENT});
    struct arena arena = {.allocator = &allocator_system};
    REQUIRE(schema_properties_list(schema, &arena, &(struct schema_properties){0}));
    arena_free(&arena);
    json_decref(schema);
    return 0;
}
