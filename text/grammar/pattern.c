/* Parses a regular expression into moves over characters, and then lays those out once for each
 * count of characters that has to be told apart. */
#include "text/grammar/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "text/grammar/character_class.h"
#include "text/grammar/characters.h"

enum {
    PATTERN_MOST_BYTES = 8192,
    PATTERN_MOST_DEPTH = 32,
    PATTERN_MOST_MOVES = GRAMMAR_MOST_EDGES / 4,
    STATE_START = 0,
    STATE_MATCHED = 1,
};

struct move {
    uint32_t from;
    uint32_t to;
    uint32_t rule; /* for one character; 0 if it takes none */
};

/* The rule for a class, and the class's length in the pattern, so that a repeat need not read it.
 */
struct known_class {
    uint32_t rule;
    uint32_t size;
};

struct parser {
    struct sketch *sketch;
    struct string_form form;
    const char *at;
    struct known_class *classes; /* by position */
    struct buffer moves;
    uint32_t state_count;
    uint32_t depth;
    struct error *error;
};

static bool alternatives_parse(struct parser *p, uint32_t from, uint32_t to);

static void move_add(struct parser *p, uint32_t from, uint32_t to, uint32_t rule)
{
    buffer_append(&p->moves, &(struct move){from, to, rule}, sizeof(struct move));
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
    if (!known->rule) {
        struct buffer set = {.allocator = p->moves.allocator};
        const char *end = character_class_read(p->at, &set);
        if (end)
            *known =
                (struct known_class){characters_rule(p->sketch, &set), (uint32_t)(end - p->at)};
        buffer_free(&set);
        if (!end)
            return refuse(p, "the class or escape");
    }
    p->at += known->size;
    move_add(p, from, to, known->rule);
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): groups nest PATTERN_MOST_DEPTH deep at most */
static bool group_parse(struct parser *p, uint32_t from, uint32_t to)
{
    bool is_named = strncmp(p->at, "?P<", 3) == 0 ||
                    (strncmp(p->at, "?<", 2) == 0 && (uint8_t)p->at[2] <= 'z' && isalpha(p->at[2]));
    if (is_named && strchr(p->at, '>'))
        p->at = strchr(p->at, '>') + 1;
    else if (!text_take(p, "?:") && *p->at == '?')
        return refuse(p, "a look-around or flag");
    if (++p->depth > PATTERN_MOST_DEPTH)
        return refuse(p, "such deep nesting");
    bool is_parsed = alternatives_parse(p, from, to);
    p->depth--;
    return is_parsed && (text_take(p, ")") || refuse(p, "a group with no end"));
}

/* Goes on from `*state`, which becomes the atom's end. Nothing loops back to where it began. */
static bool atom_parse(struct parser *p, uint32_t *state)
{
    uint32_t from = *state;
    *state = p->state_count++;
    if (p->moves.failed)
        return error_no_memory(p->error);
    if (p->moves.size > PATTERN_MOST_MOVES * sizeof(struct move))
        return refuse(p, "so much repetition");
    if (strchr("^$", *p->at))
        return refuse(p, "an anchor in the middle");
    if (strchr("*+?", *p->at))
        return refuse(p, "a repetition of nothing");
    return text_take(p, "(") ? group_parse(p, from, *state) : class_parse(p, from, *state);
}

struct repeat {
    unsigned long least;
    unsigned long most;
};

/* A brace that starts no count is an ordinary character. */
static struct repeat repeat_parse(struct parser *p)
{
    struct repeat repeat = {1, 1};
    const char *start = p->at;
    if (*p->at == '{' && isdigit((uint8_t)p->at[1])) {
        char *end;
        struct repeat counted;
        counted.least = counted.most = strtoul(p->at + 1, &end, 10);
        if (*end == ',')
            counted.most = isdigit((uint8_t) * ++end) ? strtoul(end, &end, 10) : ULONG_MAX;
        repeat = *end == '}' ? counted : repeat;
        p->at = *end == '}' ? end + 1 : p->at;
    } else if (*p->at && strchr("*+?", *p->at)) {
        repeat = (struct repeat){*p->at == '+', *p->at == '?' ? 1 : ULONG_MAX};
        p->at++;
    }
    if (p->at > start)
        text_take(p, "?"); /* being lazy changes no match */
    return repeat;
}

/* Each copy of a repeated atom is made by parsing it again. */
static bool term_parse(struct parser *p, uint32_t *state)
{
    const char *atom = p->at;
    uint32_t before = p->state_count++;
    uint32_t after = before;
    if (!atom_parse(p, &after))
        return false;
    struct repeat repeat = repeat_parse(p);
    if (repeat.least > repeat.most)
        return refuse(p, "a count that runs backwards");
    const char *rest = p->at;
    uint32_t end = p->state_count++;
    if (repeat.least == 0)
        move_add(p, *state, end, 0);
    if (repeat.most > 0)
        move_add(p, *state, before, 0);
    unsigned long copies = repeat.most == ULONG_MAX ? repeat.least : repeat.most;
    for (unsigned long count = 1; count < copies; count++) {
        if (count >= repeat.least)
            move_add(p, after, end, 0);
        before = p->state_count++;
        move_add(p, after, before, 0);
        after = before;
        p->at = atom;
        if (!atom_parse(p, &after))
            return false;
    }
    if (repeat.most == ULONG_MAX)
        move_add(p, after, before, 0);
    move_add(p, after, end, 0);
    p->at = rest;
    *state = end;
    return true;
}

static uint32_t anything_add(struct parser *p, uint32_t from)
{
    uint32_t state = p->state_count++;
    move_add(p, from, state, 0);
    move_add(p, state, state, p->form.any_character);
    return state;
}

static bool is_at_final_anchor(const struct parser *p)
{
    return p->depth == 0 && p->at[0] == '$' && (p->at[1] == '\0' || p->at[1] == '|');
}

static bool alternatives_parse(struct parser *p, uint32_t from, uint32_t to)
{
    do {
        bool is_outermost = p->depth == 0;
        uint32_t state = is_outermost && !text_take(p, "^") ? anything_add(p, from) : from;
        while (!strchr("|)", *p->at) && !is_at_final_anchor(p)) {
            if (!term_parse(p, &state))
                return false;
        }
        move_add(p, is_outermost && !text_take(p, "$") ? anything_add(p, state) : state, to, 0);
    } while (text_take(p, "|"));
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* With no most, the last layer stands for every count from the least up. */
static void layers_add(const struct parser *p, uint32_t from, uint32_t to)
{
    struct sketch *sketch = p->sketch;
    const struct move *moves = (const struct move *)p->moves.bytes;
    bool has_most = p->form.most != UINT32_MAX;
    uint32_t last = has_most ? p->form.most : p->form.least;
    uint32_t layer = sketch->last_node + 1;
    sketch_bytes(sketch, from, layer + STATE_START, '"', '"');
    for (uint32_t count = 0; count <= last && !sketch_has_failed(sketch); count++) {
        for (uint32_t state = 0; state < p->state_count; state++)
            sketch_node(sketch);
        uint32_t next = count < last ? layer + p->state_count : layer;
        for (size_t i = 0; i < p->moves.size / sizeof *moves; i++) {
            if (!moves[i].rule)
                sketch_skip(sketch, layer + moves[i].from, layer + moves[i].to);
            else if (count < last || !has_most)
                sketch_call(sketch, layer + moves[i].from, next + moves[i].to, moves[i].rule);
        }
        if (count >= p->form.least)
            sketch_bytes(sketch, layer + STATE_MATCHED, to, '"', '"');
        layer = next;
    }
}

static bool moves_make(struct parser *p)
{
    if (!p->form.pattern) {
        move_add(p, STATE_START, STATE_START, p->form.any_character);
        move_add(p, STATE_START, STATE_MATCHED, 0);
        return true;
    }
    size_t size = strlen(p->form.pattern);
    if (size > PATTERN_MOST_BYTES)
        return refuse(p, "so long a pattern");
    p->classes = allocator_new(p->moves.allocator, size, sizeof *p->classes);
    if (!p->classes)
        return error_no_memory(p->error);
    return alternatives_parse(p, STATE_START, STATE_MATCHED) &&
           (*p->at == '\0' || refuse(p, "a group with no start"));
}

bool pattern_add(struct sketch *sketch, uint32_t from, uint32_t to, struct string_form form,
                 struct error *error)
{
    struct parser p = {sketch,
                       form,
                       form.pattern,
                       .moves.allocator = sketch->edges.allocator,
                       .state_count = STATE_MATCHED + 1,
                       .error = error};
    bool is_made = moves_make(&p) && (!p.moves.failed || error_no_memory(error));
    if (is_made)
        layers_add(&p, from, to);
    allocator_free(p.moves.allocator, p.classes);
    buffer_free(&p.moves);
    return is_made;
}
