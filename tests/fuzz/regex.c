/* The input is a regular expression. It is refused, or any path through its grammar goes on until
 * it may end. The text is then UTF-8, and the pattern's unrolled automaton matches it too. */
#include "text/grammar/pattern/regex.h"

#include <string.h>

#include "runtime/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "text/grammar/automaton.h"
#include "text/grammar/pattern/pattern.h"

enum {
    MAX_BYTES = 60,
    MAX_EDGES = 1 << 17,
};

static void text_check(struct nfa *unrolled, const char *text, size_t size)
{
    REQUIRE(utf8_valid_prefix(text, size) == size);
    REQUIRE(nfa_matches(unrolled, text, size) || builder_has_failed(unrolled->builder));
}

static void path_take(struct automaton *automaton, struct nfa *unrolled, uint64_t seed)
{
    struct error error;
    uint32_t state;
    char text[MAX_BYTES];
    if (!automaton_start(automaton, &state, &error))
        return;
    for (size_t size = 0; size < MAX_BYTES && state != STATE_DEAD; size++) {
        if (automaton_accepts(automaton, state))
            text_check(unrolled, text, size);
        seed = seed * 6364136223846793005U + 1;
        uint32_t next = STATE_DEAD;
        for (unsigned tried = 0; next == STATE_DEAD && tried <= UINT8_MAX; tried++) {
            text[size] = (char)((seed >> 56) + tried * 101);
            next = state;
            if (!automaton_move(automaton, &next, (uint8_t)text[size], &error))
                return;
        }
        REQUIRE(next != STATE_DEAD || automaton_accepts(automaton, state));
        state = next;
    }
}

static void regex_check(const char *regex, struct arena *arena)
{
    struct grammar_builder builder = builder_empty(&allocator_system, MAX_EDGES);
    struct error error;
    uint32_t start = builder_node(&builder);
    const struct grammar *grammar = regex_add(&builder, start, regex, &error)
                                        ? builder_finish(&builder, start, arena, &error)
                                        : NULL;
    REQUIRE(grammar || error.status == TROUPE_INVALID || error.status == TROUPE_UNSUPPORTED);
    struct nfa unrolled = nfa_empty(&builder);
    if (grammar &&
        pattern_parse((struct pattern){regex, .is_whole = true}, NULL, &unrolled, &error)) {
        struct automaton automaton;
        automaton_init(&automaton, grammar, 1, &allocator_system);
        path_take(&automaton, &unrolled, grammar->hash);
        automaton_free(&automaton);
    }
    nfa_free(&unrolled);
    builder_free(&builder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {.allocator = &allocator_system};
    const char *regex = arena_copy(&arena, data, size);
    if (utf8_valid_prefix(regex, size) == size)
        regex_check(regex, &arena);
    arena_free(&arena);
    return 0;
}
