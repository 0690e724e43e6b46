/* The strings that a term allows. Terms with the same patterns and lengths share a rule. */
#include <string.h>

#include "text/grammar/schema/compiler.h"

/* Matches the texts in which `end` would be found too soon, if it followed them. */
static struct nfa early_ends_nfa(struct grammar_builder *builder, const char *end)
{
    struct nfa nfa = nfa_empty(builder);
    size_t size = strlen(end);
    uint32_t before = nfa_then_anything(&nfa, NFA_START);
    nfa_skip(&nfa, nfa_then_anything(&nfa, nfa_then_text(&nfa, before, end, size)), NFA_MATCHED);
    for (size_t period = 1; period < size; period++) {
        if (memcmp(end, end + period, size - period) == 0)
            nfa_skip(&nfa, nfa_then_text(&nfa, before, end, period), NFA_MATCHED);
    }
    return nfa;
}

void quoted_nfa_add(struct nfa *nfa, uint32_t from, struct counts lengths, struct quoting quoting)
{
    struct grammar_builder *builder = nfa->builder;
    struct nfa held = nfa_empty(builder);
    if (quoting.end) {
        struct nfa early = early_ends_nfa(builder, quoting.end);
        nfa_free(&held);
        held = nfa_difference(nfa, &early);
        nfa_free(&early);
    }
    uint32_t opened = quoting_then_start(builder, quoting, from);
    quoting_end_add(builder, quoting,
                    nfa_then_edges(quoting.end ? &held : nfa, opened, lengths, quoting.spelling),
                    GRAMMAR_END);
    nfa_free(&held);
}

/* The counter serves both limits, so a long minimum costs nothing. */
static void any_text_add(const struct compiler *c, uint32_t from, struct counts lengths,
                         struct quoting quoting)
{
    struct grammar_builder *builder = c->builder;
    uint32_t inside = builder_then_counter(builder, quoting_then_start(builder, quoting, from),
                                           lengths.min, lengths.max);
    class_add(builder, builder_then(builder, inside, EDGE_COUNT, 0), inside,
              class_of_range(builder, 0, LAST_CHARACTER), quoting.spelling);
    if (c->is_relaxed)
        character_add(builder, inside, inside, 0, quoting.spelling);
    quoting_end_add(builder, quoting, builder_then(builder, inside, EDGE_IF_ENOUGH, 0),
                    GRAMMAR_END);
}

struct string_tests {
    size_t count;
    const struct constraint *last;
    bool has_exclusions;
};

/* Counts the term's patterns and exclusions, and appends the patterns to the key. */
static struct string_tests tests_read(struct compiler *c, struct term term, struct buffer *key)
{
    struct string_tests tests = {0};
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind != CONSTRAINT_PATTERN && each->kind != CONSTRAINT_LITERALS)
            continue;
        tests.count++;
        tests.last = each;
        tests.has_exclusions |= each->kind == CONSTRAINT_LITERALS;
        if (each->kind == CONSTRAINT_PATTERN &&
            builder_spend(c->builder, strlen(each->text) / 32)) {
            builder_append(c->builder, key, &each->is_negated, sizeof each->is_negated);
            builder_append(c->builder, key, each->text, strlen(each->text) + 1);
        }
    }
    return tests;
}

static void string_rule_add(struct compiler *c, uint32_t rule, struct term term,
                            struct string_tests tests, struct quoting quoting)
{
    struct counts lengths = term_counts(c->reader, term, KIND_STRING);
    if (lengths.min > lengths.max)
        return;
    if (tests.count == 0 && !quoting.end) {
        any_text_add(c, rule, lengths, quoting);
        return;
    }
    /* Only a pattern that stands alone can keep its counted repeats. */
    bool is_alone = tests.count == 1 && !tests.last->is_negated && !quoting.end;
    struct nfa nfa = is_alone ? nfa_empty(c->builder) : term_strings(c->reader, term);
    if (!is_alone ||
        pattern_parse((struct pattern){.text = tests.last->text}, &lengths, &nfa, c->error))
        quoted_nfa_add(&nfa, rule, lengths, quoting);
    nfa_free(&nfa);
}

void strings_add(struct compiler *c, uint32_t from, struct term term, struct quoting quoting)
{
    struct counts lengths = term_counts(c->reader, term, KIND_STRING);
    struct buffer key = builder_buffer(c->builder);
    builder_append(c->builder, &key, &lengths, sizeof lengths);
    builder_append(c->builder, &key, &c->is_relaxed, sizeof c->is_relaxed);
    quoting_key_append(c->builder, quoting, &key);
    struct string_tests tests = tests_read(c, term, &key);
    uint32_t rule = tests.has_exclusions ? builder_node(c->builder) : GRAMMAR_END;
    if (tests.has_exclusions ||
        builder_shared_node(c->builder, SHARED_STRING, key.bytes, key.size, &rule))
        string_rule_add(c, rule, term, tests, quoting);
    buffer_free(&key);
    builder_call(c->builder, from, GRAMMAR_END, rule);
}
