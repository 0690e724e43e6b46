/* Parses a regular expression into moves over characters. A short repeat is unrolled. A long repeat
 * uses the counter, unless the string's length needs the counter: then it is unrolled too. */
#include "text/grammar/pattern/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "text/grammar/pattern/character_class.h"
#include "text/grammar/pattern/characters.h"
#include "text/grammar/pattern/pattern_moves.h"

enum {
    PATTERN_MAX_BYTES = 8192,
    PATTERN_MAX_DEPTH = 32,
    MAX_COPIES = 4, /* an atom that repeats more often uses the counter, if it can */
};

/* A class's rule and its length in the pattern, cached so that unrolling need not parse it
 * again. */
struct known_class {
    uint32_t rule;
    uint32_t size;
};

struct parser {
    struct grammar_builder *builder;
    struct string_form form;
    const char *at;
    struct known_class *classes; /* indexed by position in the pattern */
    struct pattern_moves moves;
    uint32_t depth;
    bool may_count;
    struct error *error;
};

/* Where a piece of the pattern ends, and the fewest and most characters that it takes. */
struct piece {
    uint32_t end;
    uint64_t shortest;
    uint64_t longest; /* at most COUNT_UNLIMITED */
};

static bool alternatives_parse(struct parser *p, uint32_t from, struct piece *piece);

static uint32_t state_new(struct parser *p)
{
    return p->moves.state_count++;
}

static void move_add(struct parser *p, struct grammar_edge move)
{
    if (builder_spend(p->builder, EFFORT_PER_EDGE))
        p->builder->edges.failed |= !buffer_append(&p->moves.list, &move, sizeof move);
}

static void skip_add(struct parser *p, uint32_t from, uint32_t to)
{
    move_add(p, (struct grammar_edge){from, to, .kind = EDGE_SKIP});
}

static void character_move_add(struct parser *p, uint32_t from, uint32_t to, uint32_t rule)
{
    if (rule != CHARACTERS_NONE)
        move_add(p, (struct grammar_edge){from, to, rule, .kind = EDGE_CALL});
}

static bool text_take(struct parser *p, const char *text)
{
    bool is_next = strncmp(p->at, text, strlen(text)) == 0;
    p->at += is_next ? strlen(text) : 0;
    return is_next;
}

static bool refuse(const struct parser *p, const char *what)
{
    return error_set(p->error, TROUPE_UNSUPPORTED, "%s at \"%.12s\" is not supported", what, p->at);
}

static bool class_parse(struct parser *p, uint32_t from, uint32_t to)
{
    struct known_class *known = &p->classes[p->at - p->form.pattern];
    if (!known->size) {
        struct buffer set = {.allocator = p->builder->edges.allocator};
        const char *end = character_class_read(p->at, &set);
        if (end)
            *known =
                (struct known_class){characters_rule(p->builder, &set), (uint32_t)(end - p->at)};
        buffer_free(&set);
        if (!end)
            return refuse(p, "the class or escape");
    }
    p->at += known->size;
    character_move_add(p, from, to, known->rule);
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): groups nest PATTERN_MAX_DEPTH deep at most */
static bool group_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    bool is_named = strncmp(p->at, "?P<", 3) == 0 ||
                    (strncmp(p->at, "?<", 2) == 0 && (uint8_t)p->at[2] <= 'z' && isalpha(p->at[2]));
    if (is_named && strchr(p->at, '>'))
        p->at = strchr(p->at, '>') + 1;
    else if (!text_take(p, "?:") && *p->at == '?')
        return refuse(p, "a look-around or flag");
    if (++p->depth > PATTERN_MAX_DEPTH)
        return refuse(p, "such deep nesting");
    bool is_parsed = alternatives_parse(p, from, piece);
    p->depth--;
    return is_parsed && (text_take(p, ")") || refuse(p, "a group with no end"));
}

/* No move leads back to the state where the atom began. */
static bool atom_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    *piece = (struct piece){state_new(p), 1, 1};
    if (p->builder->edges.failed)
        return error_no_memory(p->error);
    if (p->builder->is_too_large)
        return refuse(p, "so much repetition, or so large a schema,");
    if (strchr("^$", *p->at))
        return refuse(p, "an anchor in the middle");
    if (strchr("*+?", *p->at))
        return refuse(p, "a repetition of nothing");
    return text_take(p, "(") ? group_parse(p, from, piece) : class_parse(p, from, piece->end);
}

struct repeat {
    unsigned long min;
    unsigned long max;
};

/* A brace that starts no count is an ordinary character. */
static struct repeat repeat_parse(struct parser *p)
{
    struct repeat repeat = {1, 1};
    const char *start = p->at;
    if (*p->at == '{' && isdigit((uint8_t)p->at[1])) {
        char *end;
        struct repeat counted;
        counted.min = counted.max = strtoul(p->at + 1, &end, 10);
        if (*end == ',')
            counted.max = isdigit((uint8_t) * ++end) ? strtoul(end, &end, 10) : ULONG_MAX;
        repeat = *end == '}' ? counted : repeat;
        p->at = *end == '}' ? end + 1 : p->at;
    } else if (*p->at && strchr("*+?", *p->at)) {
        repeat = (struct repeat){*p->at == '+', *p->at == '?' ? 1 : ULONG_MAX};
        p->at++;
    }
    if (p->at > start)
        text_take(p, "?"); /* a lazy quantifier matches the same strings */
    return repeat;
}

/* An atom that has been parsed once, and how it repeats. */
struct term {
    const char *text;
    uint32_t before;
    struct piece atom;
    struct repeat repeat;
};

/* Makes the atom a rule that repeats it at least once, so that the repeat has a counter of its
 * own. */
static void term_count(struct parser *p, struct term term, uint32_t from, uint32_t to)
{
    uint32_t rule = state_new(p);
    uint32_t counting = state_new(p);
    uint32_t needed = (uint32_t)MAX(term.repeat.min, 1) - 1;
    uint32_t room = (uint32_t)MIN(term.repeat.max - 1, COUNT_UNLIMITED);
    move_add(p, (struct grammar_edge){from, to, .number = rule, .kind = EDGE_CALL});
    move_add(p, (struct grammar_edge){rule, counting, .number = needed, .kind = EDGE_SET_NEEDED});
    move_add(p,
             (struct grammar_edge){counting, term.before, .number = room, .kind = EDGE_SET_ROOM});
    move_add(p, (struct grammar_edge){term.atom.end, term.before, .kind = EDGE_COUNT});
    move_add(p, (struct grammar_edge){term.atom.end, PATTERN_RETURN, .kind = EDGE_IF_ENOUGH});
}

static unsigned long copies_count(struct repeat repeat)
{
    return repeat.max == ULONG_MAX ? repeat.min : repeat.max;
}

/* Each copy of the atom is made by parsing it again. */
static bool term_copy(struct parser *p, struct term term, uint32_t from, uint32_t to)
{
    const char *rest = p->at;
    if (term.repeat.max > 0)
        skip_add(p, from, term.before);
    for (unsigned long count = 1; count < copies_count(term.repeat); count++) {
        if (count >= term.repeat.min)
            skip_add(p, term.atom.end, to);
        term.before = state_new(p);
        skip_add(p, term.atom.end, term.before);
        p->at = term.text;
        builder_spend(p->builder, (uint64_t)(rest - term.text) / 16);
        if (!atom_parse(p, term.before, &term.atom))
            return false;
    }
    if (term.repeat.max == ULONG_MAX)
        skip_add(p, term.atom.end, term.before);
    skip_add(p, term.atom.end, to);
    p->at = rest;
    return true;
}

/* Makes the piece longer by one term. */
static bool term_parse(struct parser *p, struct piece *piece)
{
    struct term term = {p->at, .before = state_new(p)};
    if (!atom_parse(p, term.before, &term.atom))
        return false;
    term.repeat = repeat_parse(p);
    if (term.repeat.min > term.repeat.max)
        return refuse(p, "a count that runs backwards");
    piece->shortest += term.atom.shortest * MIN(term.repeat.min, GRAMMAR_MAX_NEEDED + 1);
    if (piece->shortest > GRAMMAR_MAX_NEEDED)
        return refuse(p, "so much repetition");
    uint64_t longest = term.atom.longest * MIN(term.repeat.max, COUNT_UNLIMITED);
    piece->longest = MIN(piece->longest + longest, COUNT_UNLIMITED);
    uint32_t from = piece->end;
    piece->end = state_new(p);
    if (term.repeat.min == 0)
        skip_add(p, from, piece->end);
    if (!p->may_count || term.atom.shortest == 0 || copies_count(term.repeat) <= MAX_COPIES)
        return term_copy(p, term, from, piece->end);
    term_count(p, term, from, piece->end);
    return true;
}

static void anything_add(struct parser *p, struct piece *piece)
{
    uint32_t state = state_new(p);
    skip_add(p, piece->end, state);
    character_move_add(p, state, state, p->form.any_character);
    piece->end = state;
    piece->longest = COUNT_UNLIMITED;
}

static bool is_at_final_anchor(const struct parser *p)
{
    return p->depth == 0 && p->at[0] == '$' && (p->at[1] == '\0' || p->at[1] == '|');
}

/* Every alternative leads to the piece's end. */
static bool alternatives_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    *piece = (struct piece){piece->end, .shortest = UINT64_MAX};
    do {
        struct piece one = {.end = from};
        if (p->depth == 0 && !text_take(p, "^"))
            anything_add(p, &one);
        while (!strchr("|)", *p->at) && !is_at_final_anchor(p)) {
            if (!term_parse(p, &one))
                return false;
        }
        if (p->depth == 0 && !text_take(p, "$"))
            anything_add(p, &one);
        skip_add(p, one.end, piece->end);
        piece->shortest = MIN(piece->shortest, one.shortest);
        piece->longest = MAX(piece->longest, one.longest);
    } while (text_take(p, "|"));
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* Parses the whole pattern, and drops each limit on the length that the pattern already implies. */
static bool whole_parse(struct parser *p, bool may_count)
{
    p->at = p->form.pattern;
    p->may_count = may_count;
    p->moves.state_count = PATTERN_FIXED_STATES;
    buffer_truncate(&p->moves.list, 0);
    struct piece whole = {.end = PATTERN_MATCHED};
    if (!alternatives_parse(p, PATTERN_START, &whole))
        return false;
    p->form.min = p->form.min > whole.shortest ? p->form.min : 0;
    p->form.max = p->form.max < whole.longest ? p->form.max : COUNT_UNLIMITED;
    return *p->at == '\0' || refuse(p, "a group with no start");
}

static bool pattern_add(struct grammar_builder *builder, uint32_t from, struct string_form form,
                        struct error *error)
{
    const troupe_allocator *allocator = builder->edges.allocator;
    struct parser p = {builder, form, form.pattern, .moves.list.allocator = allocator,
                       .error = error};
    size_t size = strlen(form.pattern);
    if (size > PATTERN_MAX_BYTES)
        return refuse(&p, "so long a pattern");
    p.classes = allocator_new(allocator, size, sizeof *p.classes);
    if (!p.classes)
        return error_no_memory(error);
    bool is_parsed = whole_parse(&p, true);
    if (is_parsed && (p.form.min > 0 || p.form.max != COUNT_UNLIMITED))
        is_parsed = whole_parse(&p, false);
    if (is_parsed)
        pattern_moves_add(builder, from, &p.moves, p.form.min, p.form.max);
    allocator_free(allocator, p.classes);
    buffer_free(&p.moves.list);
    return is_parsed;
}

static void any_text_add(struct grammar_builder *builder, uint32_t from, struct string_form form)
{
    uint32_t inside =
        builder_then_counter(builder, builder_then_text(builder, from, "\""), form.min, form.max);
    builder_call(builder, builder_then(builder, inside, EDGE_COUNT, 0), inside, form.any_character);
    builder_bytes(builder, builder_then(builder, inside, EDGE_IF_ENOUGH, 0), GRAMMAR_END, '"', '"');
}

bool pattern_compile(struct grammar_builder *builder, struct string_form form, uint32_t *rule,
                     struct error *error)
{
    struct buffer key = {.allocator = builder->edges.allocator};
    buffer_append(&key, (uint32_t[]){form.min, form.max}, 2 * sizeof(uint32_t));
    if (form.pattern)
        buffer_append(&key, form.pattern, strlen(form.pattern) + 1);
    builder->edges.failed |= key.failed;
    bool is_new = builder_shared_node(builder, SHARED_STRING, key.bytes, key.size, rule);
    buffer_free(&key);
    if (is_new && form.pattern)
        return pattern_add(builder, *rule, form, error);
    if (is_new && form.min <= form.max)
        any_text_add(builder, *rule, form);
    return true;
}
