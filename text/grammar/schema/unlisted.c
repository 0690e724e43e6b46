/* Divides the unlisted names by which patterns of `patternProperties` they match. Each such group
 * has one schema for its values. */
#include "text/grammar/schema/unlisted.h"

#include <string.h>

#include "text/grammar/schema/other_keys.h"
#include "text/grammar/schema/terms/members.h"

/* The names that name_quotings leaves bare. */
#define BARE_KEY "^(?! )[^\\x00-\\x1F" BARE_KEY_SIGNS "]*[^\\x00- " BARE_KEY_SIGNS "]$"
#define BARE_KEY_SIGNS ":,\"'<\\[\\]{}"

enum {
    MAX_PATTERNS = 256,
    SPLIT_GROUPS = 32,
    /* Alphabets are divided one character at a time, and larger scripts in blocks. */
    ALPHABETS_END = 0x700,
    BLOCK_SIZE = 0x100,
    BLOCKS_END = 0x10000,
};

struct unlisted {
    struct compiler *c;
    struct term term;
    struct unlisted_form wanted;
    struct object_form *form;
    struct counts lengths;
    const char *patterns[MAX_PATTERNS];
    size_t pattern_count;
    const char *matched[MAX_PATTERNS];
};

static void patterns_list(struct unlisted *u)
{
    struct schema_reader *reader = u->c->reader;
    FOR_EACH_CONSTRAINT (each, reader, u->term.constraints) {
        const char *pattern;
        json_t *value;
        json_object_foreach(each->kind == CONSTRAINT_PROPERTIES
                                ? keyword_value(each->schema, KEYWORD_PATTERN_PROPERTIES)
                                : NULL,
                            pattern, value)
        {
            u->c->builder->is_too_large |= u->pattern_count == MAX_PATTERNS;
            if (!reader_step(reader))
                return;
            if (!reader_pattern_fault(reader, pattern))
                u->patterns[u->pattern_count++] = pattern;
        }
    }
}

static void keys_add(const struct unlisted *u, uint32_t rule, struct nfa *names,
                     struct quotings quotings)
{
    for (size_t i = 0; i < quotings.count; i++)
        quoted_nfa_add(names, rule, u->lengths, quotings.list[i]);
}

/* Where keys are bare, quotes are allowed only if no name is listed. Otherwise a model could open a
 * quote for a listed name, and be unable to close it. */
static uint32_t key_rule(const struct unlisted *u, struct nfa *names)
{
    const struct json_rules *rules = u->c->rules;
    uint32_t rule = builder_node(rules->builder);
    struct nfa *bare_key = rules->dialect.quote ? reader_pattern(u->c->reader, BARE_KEY) : NULL;
    if (!bare_key) {
        keys_add(u, rule, names, key_quotings(rules));
        return rule;
    }
    struct nfa bare = nfa_intersection(names, bare_key);
    keys_add(u, rule, &bare, key_quotings(rules));
    nfa_free(&bare);
    if (u->form->members.size == 0)
        keys_add(u, rule, names, name_quotings(rules, ""));
    return rule;
}

/* The names whose first or last character is in one of the split's groups. */
static struct nfa split_nfa(struct grammar_builder *builder, enum name_split split, uint32_t group)
{
    struct buffer set = builder_buffer(builder);
    for (uint32_t first = 0, index = 0; first <= LAST_CHARACTER; index++) {
        uint32_t end = first < ALPHABETS_END ? first + 1
                       : first < BLOCKS_END  ? first + BLOCK_SIZE
                                             : LAST_CHARACTER + 1;
        if (index % SPLIT_GROUPS == group)
            buffer_append(&set, &(struct characters){first, end - 1}, sizeof(struct characters));
        first = end;
    }
    struct nfa nfa = nfa_empty(builder);
    uint32_t before = split == SPLIT_BY_LAST ? nfa_then_anything(&nfa, NFA_START) : NFA_START;
    uint32_t after = nfa_state(&nfa);
    nfa_move(&nfa, (struct move){before, after, MOVE_CHARACTER, .number = class_of(builder, &set)});
    nfa_skip(&nfa, split == SPLIT_BY_LAST ? after : nfa_then_anything(&nfa, after), NFA_MATCHED);
    buffer_free(&set);
    return nfa;
}

/* `names` is NULL for every name that is not listed. */
static void group_add(struct unlisted *u, struct nfa *names, size_t matched_count)
{
    struct compiler *c = u->c;
    uint32_t conjunction =
        member_schemas(c->reader, u->term, (struct member_key){NULL, u->matched, matched_count});
    if ((u->wanted.needs_pattern && !matched_count) || terms_of(c->reading, conjunction).count == 0)
        return;
    struct others others = u->wanted.model;
    others.rule = compiler_rule(c, conjunction);
    others.follows_required &= matched_count == 0;
    others.key = names ? key_rule(u, names)
                       : other_keys_rule(c->rules, (const struct member *)u->form->members.bytes,
                                         (uint32_t)BUFFER_COUNT(&u->form->members, struct member));
    builder_append(c->builder, &u->form->others, &others, sizeof others);
    others.role = OTHERS_DISTINCT;
    for (uint32_t i = 0; names && u->wanted.split && i < SPLIT_GROUPS && reader_step(c->reader);
         i++) {
        struct nfa group = split_nfa(c->builder, u->wanted.split, i);
        nfa_restrict(&group, names, false);
        others.key = key_rule(u, &group);
        builder_append(c->builder, &u->form->others, &others, sizeof others);
        nfa_free(&group);
    }
}

/* Divides the names by the patterns from `index` on.
 * NOLINTNEXTLINE(misc-no-recursion): once for each pattern */
static void groups_add(struct unlisted *u, struct nfa *names, size_t index, size_t matched_count)
{
    if (index == u->pattern_count) {
        group_add(u, names, matched_count);
        return;
    }
    for (int is_match = 0; is_match < 2; is_match++) {
        struct nfa *pattern = reader_pattern(u->c->reader, u->patterns[index]);
        if (!pattern)
            return;
        struct nfa part = (is_match ? nfa_intersection : nfa_difference)(names, pattern);
        u->matched[matched_count] = u->patterns[index];
        if (!nfa_is_empty(&part))
            groups_add(u, &part, index + 1, matched_count + is_match);
        nfa_free(&part);
    }
}

/* Adds the groups for the names that one term of `propertyNames` allows. */
static void names_add(struct unlisted *u, struct term name_term)
{
    struct compiler *c = u->c;
    struct nfa names = term_strings(c->reader, name_term);
    struct nfa listed = nfa_empty(c->builder);
    for (size_t i = 0; i < BUFFER_COUNT(&u->form->members, struct member); i++) {
        const char *name = ((const struct member *)u->form->members.bytes)[i].name;
        nfa_skip(&listed, nfa_then_text(&listed, NFA_START, name, strlen(name)), NFA_MATCHED);
    }
    nfa_restrict(&names, &listed, true);
    u->lengths = term_counts(c->reader, name_term, KIND_STRING);
    groups_add(u, &names, 0, 0);
    nfa_free(&listed);
    nfa_free(&names);
}

bool unlisted_list(struct compiler *c, struct term term, struct unlisted_form wanted,
                   struct object_form *form)
{
    if (!member_may_be_unlisted(c->reader, term))
        return true;
    struct unlisted u = {c, term, wanted, .form = form};
    patterns_list(&u);
    if (wanted.needs_pattern && !u.pattern_count)
        return true;
    uint32_t name_schemas = member_name_schemas(c->reader, term);
    const struct json_dialect *dialect = &c->rules->dialect;
    if (!u.pattern_count && name_schemas == LIST_EMPTY && !wanted.split && !dialect->quote &&
        !dialect->has_single_quotes) {
        group_add(&u, NULL, 0);
        return true;
    }
    struct terms terms = terms_of(c->reading, name_schemas);
    for (size_t i = 0; i < terms.count && reader_step(c->reader); i++) {
        if (!(terms.list[i].kinds & KIND_STRING) || term_literals(c->reader, terms.list[i]))
            continue;
        if (!compiler_waive_faults(c, terms.list[i], KIND_STRING))
            return false;
        names_add(&u, terms.list[i]);
        u.wanted.split = SPLIT_NONE; /* the names of two terms may overlap */
    }
    return true;
}
