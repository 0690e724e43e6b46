/* Parses a regular expression into moves over characters. A short repeat is unrolled. A long repeat
 * uses the counter, unless the string's length needs the counter: then it is unrolled too. */
#include "text/grammar/pattern/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "text/grammar/pattern/character_class.h"

enum {
    PATTERN_MAX_BYTES = 8192,
    PATTERN_MAX_DEPTH = 32,
    MAX_COPIES = 4, /* an atom that repeats more often uses the counter, if it can */
};

/* A class and its length in the pattern, cached so that unrolling need not parse it again. */
struct known_class {
    uint32_t class;
    uint32_t size;
};

struct parser {
    struct grammar_builder *builder;
    struct pattern pattern;
    const char *at;
    struct known_class *classes; /* indexed by position in the pattern */
    struct nfa *nfa;
    unsigned flags;
    uint32_t depth;
    bool may_count;
    bool has_anchors; /* other than those at the ends of the pattern */
    bool has_look_ahead;
    struct error *error;
};

/* Where a piece of the pattern ends, and the fewest and most characters that it takes. */
struct piece {
    uint32_t end;
    uint64_t shortest;
    uint64_t longest; /* at most COUNT_UNLIMITED */
    uint64_t ways;    /* a limit on how many places in it one text can reach; at most UINT32_MAX */
};

static bool alternatives_parse(struct parser *p, uint32_t from, struct piece *piece);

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
    struct known_class *known = &p->classes[p->at - p->pattern.text];
    if (!known->size) {
        const char *end = character_class_read(p->builder, p->at, p->flags, &known->class);
        if (!end)
            return builder_check(p->builder, p->error) && refuse(p, "the class or escape");
        known->size = (uint32_t)(end - p->at);
    }
    p->at += known->size;
    nfa_move(p->nfa, (struct move){from, to, MOVE_CHARACTER, .number = known->class});
    return true;
}

/* Reads flags such as "(?i" or "(?", if `end` follows them. */
static bool flags_take(struct parser *p, char end)
{
    size_t count = strncmp(p->at, "(?", 2) == 0 ? strspn(p->at + 2, "isu") : SIZE_MAX;
    if (count == SIZE_MAX || p->at[2 + count] != end)
        return false;
    p->flags |= memchr(p->at + 2, 'i', count) ? PATTERN_IGNORES_CASE : 0;
    p->flags |= memchr(p->at + 2, 's', count) ? PATTERN_DOT_TAKES_ALL : 0;
    p->at += count + 3;
    return true;
}

static bool start_anchor_take(struct parser *p)
{
    return text_take(p, "^") || text_take(p, "\\A");
}

static size_t end_anchor_size(const char *at)
{
    return at[0] == '$' ? 1 : at[0] == '\\' && (at[1] == 'Z' || at[1] == 'z') ? 2 : 0;
}

static bool anchor_take(struct parser *p, uint32_t from, struct piece *piece)
{
    size_t end_size = end_anchor_size(p->at);
    if (!end_size && !start_anchor_take(p))
        return false;
    p->at += end_size;
    p->has_anchors = true;
    piece->shortest = piece->longest = 0;
    nfa_move(p->nfa,
             (struct move){from, piece->end, .kind = end_size ? MOVE_AT_END : MOVE_AT_START});
    return true;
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
    /* A whole pattern is Python's, where {,n} is a count too. */
    bool may_omit_min = p->pattern.is_whole && strncmp(p->at, "{,", 2) == 0;
    if (*p->at == '{' && (isdigit((uint8_t)p->at[1]) || may_omit_min)) {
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

/* NOLINTBEGIN(misc-no-recursion): groups nest PATTERN_MAX_DEPTH deep at most */
static bool group_rest_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    if (++p->depth > PATTERN_MAX_DEPTH)
        return refuse(p, "such deep nesting");
    bool is_parsed = alternatives_parse(p, from, piece);
    p->depth--;
    return is_parsed && (text_take(p, ")") || refuse(p, "a group with no end"));
}

static bool group_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    unsigned outer_flags = p->flags;
    bool is_named =
        strncmp(p->at, "(?P<", 4) == 0 ||
        (strncmp(p->at, "(?<", 3) == 0 && (uint8_t)p->at[3] <= 'z' && isalpha(p->at[3]));
    if (is_named && strchr(p->at, '>'))
        p->at = strchr(p->at, '>') + 1;
    else if (!flags_take(p, ':') && *++p->at == '?')
        return refuse(p, "a look-around or flag");
    bool is_parsed = group_rest_parse(p, from, piece);
    p->flags = outer_flags;
    piece->ways = MIN(piece->ways + 1, UINT32_MAX); /* the group itself is a place */
    return is_parsed;
}

/* No move leads back to the state where the atom began. */
static bool atom_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    *piece = (struct piece){nfa_state(p->nfa), 1, 1, 1};
    if (!builder_check(p->builder, p->error))
        return false;
    struct parser ahead = *p;
    repeat_parse(&ahead);
    if (ahead.at > p->at)
        return refuse(p, "a repetition of nothing");
    if (anchor_take(p, from, piece))
        return true;
    return *p->at == '(' ? group_parse(p, from, piece) : class_parse(p, from, piece->end);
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
    uint32_t rule = nfa_state(p->nfa);
    uint32_t counting = nfa_state(p->nfa);
    uint32_t needed = (uint32_t)MAX(term.repeat.min, 1) - 1;
    uint32_t room = (uint32_t)MIN(term.repeat.max - 1, COUNT_UNLIMITED);
    nfa_move(p->nfa, (struct move){from, to, EDGE_CALL, .number = rule});
    nfa_move(p->nfa, (struct move){rule, counting, EDGE_SET_NEEDED, .number = needed});
    nfa_move(p->nfa, (struct move){counting, term.before, EDGE_SET_ROOM, .number = room});
    nfa_move(p->nfa, (struct move){term.atom.end, term.before, .kind = EDGE_COUNT});
    nfa_move(p->nfa, (struct move){term.atom.end, NFA_RETURN, .kind = EDGE_IF_ENOUGH});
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
        nfa_skip(p->nfa, from, term.before);
    for (unsigned long count = 1; count < copies_count(term.repeat); count++) {
        if (count >= term.repeat.min)
            nfa_skip(p->nfa, term.atom.end, to);
        term.before = nfa_state(p->nfa);
        nfa_skip(p->nfa, term.atom.end, term.before);
        p->at = term.text;
        builder_spend(p->builder, (uint64_t)(rest - term.text) / 16);
        if (!atom_parse(p, term.before, &term.atom))
            return false;
    }
    if (term.repeat.max == ULONG_MAX)
        nfa_skip(p->nfa, term.atom.end, term.before);
    nfa_skip(p->nfa, term.atom.end, to);
    p->at = rest;
    return true;
}

/* A text can be in only one copy of an atom, if both the atom and all before it have one length. */
static void ways_add(const struct parser *p, struct piece *piece, struct term term)
{
    bool has_one_copy = p->depth == 0 && piece->shortest == piece->longest &&
                        term.atom.shortest == term.atom.longest && term.atom.shortest > 0;
    uint64_t copies = has_one_copy ? 1 : MIN(MAX(copies_count(term.repeat), 1), UINT32_MAX);
    piece->ways = MIN(piece->ways + copies * term.atom.ways, UINT32_MAX);
}

/* Makes the piece longer by one term. */
static bool term_parse(struct parser *p, struct piece *piece)
{
    struct term term = {p->at, .before = nfa_state(p->nfa)};
    if (!atom_parse(p, term.before, &term.atom))
        return false;
    term.repeat = repeat_parse(p);
    if (term.repeat.min > term.repeat.max)
        return refuse(p, "a count that runs backwards");
    ways_add(p, piece, term);
    piece->shortest += term.atom.shortest * MIN(term.repeat.min, GRAMMAR_MAX_NEEDED + 1);
    if (piece->shortest > GRAMMAR_MAX_NEEDED)
        return refuse(p, "so much repetition");
    uint64_t longest = term.atom.longest * MIN(term.repeat.max, COUNT_UNLIMITED);
    piece->longest = MIN(piece->longest + longest, COUNT_UNLIMITED);
    uint32_t from = piece->end;
    piece->end = nfa_state(p->nfa);
    if (term.repeat.min == 0)
        nfa_skip(p->nfa, from, piece->end);
    if (!p->may_count || term.atom.shortest == 0 || copies_count(term.repeat) <= MAX_COPIES)
        return term_copy(p, term, from, piece->end);
    term_count(p, term, from, piece->end);
    return true;
}

static void anything_add(struct parser *p, struct piece *piece)
{
    piece->end = nfa_then_anything(p->nfa, piece->end);
    piece->longest = COUNT_UNLIMITED;
}

static bool is_at_final_anchor(const struct parser *p)
{
    size_t size = end_anchor_size(p->at);
    return p->depth == 0 && size && (p->at[size] == '\0' || p->at[size] == '|');
}

static bool sequence_parse(struct parser *p, struct piece *piece)
{
    bool is_searched = p->depth == 0 && !p->pattern.is_whole;
    if (p->depth == 0 && !start_anchor_take(p) && is_searched && !p->has_look_ahead)
        anything_add(p, piece);
    while (!strchr("|)", *p->at) && !is_at_final_anchor(p)) {
        if (!term_parse(p, piece))
            return false;
    }
    if (is_at_final_anchor(p))
        p->at += end_anchor_size(p->at);
    else if (is_searched)
        anything_add(p, piece);
    return true;
}

/* Every alternative leads to the piece's end. */
static bool alternatives_parse(struct parser *p, uint32_t from, struct piece *piece)
{
    *piece = (struct piece){piece->end, .shortest = UINT64_MAX};
    do {
        struct piece one = {.end = from};
        if (!sequence_parse(p, &one))
            return false;
        if (p->depth == 0 && p->has_look_ahead && *p->at == '|')
            return refuse(p, "an alternative to a look-around");
        nfa_skip(p->nfa, one.end, piece->end);
        piece->shortest = MIN(piece->shortest, one.shortest);
        piece->longest = MAX(piece->longest, one.longest);
        piece->ways = MIN(piece->ways + MAX(one.ways, 1), UINT32_MAX);
    } while (text_take(p, "|"));
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* A look-ahead at the start of the text is a condition on the whole text. This restricts `allowed`
 * by each of them. */
static bool look_aheads_parse(struct parser *p, struct nfa *allowed)
{
    const char *start = p->at;
    bool is_parsed = true;
    bool is_at_start = start_anchor_take(p) || p->pattern.is_whole;
    while (is_parsed && is_at_start && (text_take(p, "(?=") || text_take(p, "(?!"))) {
        bool is_negated = p->at[-1] == '!';
        struct nfa ahead = nfa_empty(p->builder);
        struct piece piece = {.end = nfa_state(&ahead)};
        p->nfa = &ahead;
        p->has_look_ahead = true;
        p->may_count = false;
        is_parsed = group_rest_parse(p, NFA_START, &piece);
        nfa_skip(&ahead, nfa_then_anything(&ahead, piece.end), NFA_MATCHED);
        nfa_restrict(allowed, &ahead, is_negated);
        nfa_free(&ahead);
        p->nfa = NULL;
    }
    p->at = p->has_look_ahead ? p->at : start;
    return is_parsed;
}

/* Parses the rest of the pattern again, from `start`. */
static bool rest_parse(struct parser *p, const char *start, struct counts *lengths)
{
    p->at = start;
    nfa_free(p->nfa);
    *p->nfa = nfa_empty(p->builder);
    struct piece whole = {.end = NFA_MATCHED};
    if (!alternatives_parse(p, NFA_START, &whole))
        return false;
    if (p->pattern.max_ways && whole.ways > p->pattern.max_ways)
        return error_set(p->error, TROUPE_UNSUPPORTED, "a text could match it in too many ways");
    lengths->min = lengths->min > whole.shortest ? lengths->min : 0;
    lengths->max = lengths->max < whole.longest ? lengths->max : COUNT_UNLIMITED;
    return *p->at == '\0' || refuse(p, "a group with no start");
}

static bool whole_parse(struct parser *p, struct counts *lengths, struct nfa *nfa)
{
    struct nfa allowed = nfa_anything(p->builder);
    flags_take(p, ')');
    bool is_parsed = look_aheads_parse(p, &allowed);
    const char *start = p->at;
    p->nfa = nfa;
    is_parsed = is_parsed && rest_parse(p, start, lengths);
    if (is_parsed && p->may_count &&
        (p->has_anchors || lengths->min > 0 || lengths->max != COUNT_UNLIMITED)) {
        p->may_count = false;
        is_parsed = rest_parse(p, start, lengths);
    }
    if (is_parsed && (p->has_anchors || p->has_look_ahead))
        nfa_restrict(nfa, &allowed, false);
    nfa_free(&allowed);
    return is_parsed && builder_check(p->builder, p->error);
}

bool pattern_parse(struct pattern pattern, struct counts *lengths, struct nfa *nfa,
                   struct error *error)
{
    const troupe_allocator *allocator = nfa->builder->edges.allocator;
    struct parser p = {nfa->builder, pattern, pattern.text, .may_count = lengths, .error = error};
    size_t size = strlen(pattern.text);
    if (size > PATTERN_MAX_BYTES)
        return refuse(&p, "so long a pattern");
    p.classes = allocator_new(allocator, size + 1, sizeof *p.classes);
    p.builder->edges.failed |= !p.classes;
    bool is_parsed = builder_check(p.builder, error) &&
                     whole_parse(&p, lengths ? lengths : &(struct counts){0}, nfa);
    allocator_free(allocator, p.classes);
    return is_parsed;
}
