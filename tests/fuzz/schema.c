/* The input is a JSON schema. Any path through its grammar goes on until it may end, and is JSON.
 */
#include "text/grammar/schema.h"

#include "tests/fuzz/fuzz.h"
#include "text/grammar/automaton.h"

enum {
    MOST_BYTES = 200,
};

static void path_take(struct automaton *automaton, uint64_t seed)
{
    struct error error;
    uint32_t state;
    uint8_t text[MOST_BYTES];
    if (!automaton_start(automaton, &state, &error))
        return;
    for (size_t size = 0; size < MOST_BYTES; size++) {
        if (automaton_accepts(automaton, state)) {
            json_t *value =
                json_loadb((const char *)text, size,
                           JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
            REQUIRE(value);
            json_decref(value);
            return;
        }
        seed = seed * 6364136223846793005U + 1;
        uint32_t next = STATE_DEAD;
        for (unsigned tried = 0; next == STATE_DEAD; tried++) {
            REQUIRE(tried <= UINT8_MAX);
            text[size] = (uint8_t)((seed >> 56) + (uint64_t)tried * 101);
            next = state;
            if (!automaton_feed(automaton, &next, &text[size], 1, &error))
                return;
        }
        state = next;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_t *schema = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!schema)
        return 0;
    struct arena arena = {.allocator = &allocator_system};
    struct sketch sketch = {.edges.allocator = &allocator_system, .most_edges = GRAMMAR_MOST_EDGES};
    struct json_rules rules = json_rules_make(&sketch);
    struct error error;
    uint32_t rule;
    const struct grammar *grammar = schema_compile(&rules, schema, &rule, &error)
                                        ? sketch_finish(&sketch, rule, &arena, &error)
                                        : NULL;
    REQUIRE(grammar || error.status == TROUPE_INVALID || error.status == TROUPE_UNSUPPORTED);
    struct automaton *automaton = grammar ? automaton_new(grammar, &allocator_system) : NULL;
    if (automaton)
        path_take(automaton, grammar->hash);
    automaton_free(automaton);
    buffer_free(&sketch.edges);
    arena_free(&arena);
    json_decref(schema);
    return 0;
}
