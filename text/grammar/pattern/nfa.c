/* An intersection has a state for each pair of states that a text can reach. A complement has one
 * for each set of states, as in the subset construction. */
#include "text/grammar/pattern/nfa.h"

#include <stdlib.h>

#include "text/grammar/pattern/characters.h"
#include "text/tokenizer/piece.h"

struct state {
    uint32_t first; /* its first move, plus 1 */
    uint32_t visit;
};

struct nfa nfa_empty(struct grammar_builder *builder)
{
    struct nfa nfa = {builder, builder_buffer(builder), .states = builder_buffer(builder)};
    while (nfa.state_count <= NFA_MATCHED)
        nfa_state(&nfa);
    return nfa;
}

void nfa_free(struct nfa *nfa)
{
    buffer_free(&nfa->moves);
    buffer_free(&nfa->states);
}

static struct state *state_at(const struct nfa *nfa, uint32_t state)
{
    return (struct state *)nfa->states.bytes + state;
}

uint32_t nfa_state(struct nfa *nfa)
{
    if (!builder_has_failed(nfa->builder))
        builder_append(nfa->builder, &nfa->states, &(struct state){0}, sizeof(struct state));
    return nfa->state_count++;
}

void nfa_move(struct nfa *nfa, struct move move)
{
    if (!builder_spend(nfa->builder, 2) || (move.kind == MOVE_CHARACTER && !move.number))
        return;
    move.next = state_at(nfa, move.from)->first;
    builder_append(nfa->builder, &nfa->moves, &move, sizeof move);
    state_at(nfa, move.from)->first = (uint32_t)(nfa->moves.size / sizeof move);
}

void nfa_skip(struct nfa *nfa, uint32_t from, uint32_t to)
{
    nfa_move(nfa, (struct move){from, to, .kind = EDGE_SKIP});
}

static void character_move_add(struct nfa *nfa, uint32_t from, uint32_t to, uint32_t class)
{
    nfa_move(nfa, (struct move){from, to, MOVE_CHARACTER, .number = class});
}

uint32_t nfa_then_text(struct nfa *nfa, uint32_t from, const char *text, size_t size)
{
    for (size_t at = 0; at < size && !builder_has_failed(nfa->builder);
         at += character_size(text[at])) {
        uint32_t character = (uint32_t)character_at(text + at);
        uint32_t to = nfa_state(nfa);
        character_move_add(nfa, from, to, class_of_range(nfa->builder, character, character));
        from = to;
    }
    return from;
}

uint32_t nfa_then_anything(struct nfa *nfa, uint32_t from)
{
    uint32_t state = nfa_state(nfa);
    nfa_skip(nfa, from, state);
    character_move_add(nfa, state, state, class_of_range(nfa->builder, 0, LAST_CHARACTER));
    return state;
}

struct nfa nfa_anything(struct grammar_builder *builder)
{
    struct nfa nfa = nfa_empty(builder);
    nfa_skip(&nfa, nfa_then_anything(&nfa, NFA_START), NFA_MATCHED);
    return nfa;
}

/* ---- Closures ---- */

/* What some states can do after any moves that take no character. */
struct closure {
    struct buffer moves; /* those that take a character */
    bool is_matched;
    struct buffer pending[2]; /* states to visit, before and after a MOVE_AT_END */
};

static struct closure closure_empty(struct grammar_builder *builder)
{
    struct buffer empty = builder_buffer(builder);
    return (struct closure){empty, false, {empty, empty}};
}

static void closure_free(struct closure *c)
{
    buffer_free(&c->moves);
    buffer_free(&c->pending[0]);
    buffer_free(&c->pending[1]);
}

static void state_visit(struct nfa *nfa, uint32_t state, bool is_at_start, bool is_at_end,
                        struct closure *c)
{
    if (state_at(nfa, state)->visit == nfa->visit)
        return;
    state_at(nfa, state)->visit = nfa->visit;
    c->is_matched |= state == NFA_MATCHED;
    for (uint32_t i = state_at(nfa, state)->first; i && builder_spend(nfa->builder, 1);) {
        const struct move *move = (const struct move *)nfa->moves.bytes + i - 1;
        if (move->kind == MOVE_CHARACTER && !is_at_end)
            builder_append(nfa->builder, &c->moves, move, sizeof *move);
        else if (move->kind != MOVE_CHARACTER && (move->kind != MOVE_AT_START || is_at_start))
            builder_append(nfa->builder, &c->pending[is_at_end || move->kind == MOVE_AT_END],
                           &move->to, sizeof move->to);
        i = move->next;
    }
}

static void closure_take(struct nfa *nfa, const uint32_t *states, size_t count, struct closure *c)
{
    bool is_at_start = count == 1 && states[0] == NFA_START;
    nfa->visit++;
    c->is_matched = false;
    buffer_truncate(&c->moves, 0);
    for (size_t i = 0; i < count && !builder_has_failed(nfa->builder); i++)
        state_visit(nfa, states[i], is_at_start, false, c);
    for (int is_at_end = 0; is_at_end < 2; is_at_end++) {
        struct buffer *pending = &c->pending[is_at_end];
        for (size_t i = 0; i < BUFFER_COUNT(pending, uint32_t) && !builder_has_failed(nfa->builder);
             i++)
            state_visit(nfa, ((uint32_t *)pending->bytes)[i], is_at_start, is_at_end, c);
        buffer_truncate(pending, 0);
    }
}

static int numbers_compare(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

/* Sorts a buffer of numbers, and drops repeats. */
static void numbers_sort(struct buffer *buffer)
{
    uint32_t *numbers = (uint32_t *)buffer->bytes;
    size_t count = BUFFER_COUNT(buffer, uint32_t);
    if (count < 2)
        return;
    qsort(numbers, count, sizeof *numbers, numbers_compare);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (numbers[i] != numbers[kept - 1])
            numbers[kept++] = numbers[i];
    }
    buffer_truncate(buffer, kept * sizeof *numbers);
}

/* Lists, in order, the states that a character leads to. */
static void targets_list(struct grammar_builder *builder, const struct closure *c,
                         uint32_t character, struct buffer *targets)
{
    const struct move *moves = (const struct move *)c->moves.bytes;
    size_t count = BUFFER_COUNT(&c->moves, struct move);
    buffer_truncate(targets, 0);
    if (!builder_spend(builder, 1 + count / 4))
        return;
    for (size_t i = 0; i < count; i++) {
        if (class_has(builder, moves[i].number, character))
            builder_append(builder, targets, &moves[i].to, sizeof moves[i].to);
    }
    numbers_sort(targets);
}

bool nfa_matches(struct nfa *nfa, const char *text, size_t size)
{
    struct closure c = closure_empty(nfa->builder);
    struct buffer targets = builder_buffer(nfa->builder);
    closure_take(nfa, &(uint32_t){NFA_START}, 1, &c);
    size_t at = 0;
    for (; at < size && c.moves.size; at += character_size(text[at])) {
        targets_list(nfa->builder, &c, (uint32_t)character_at(text + at), &targets);
        closure_take(nfa, (uint32_t *)targets.bytes, BUFFER_COUNT(&targets, uint32_t), &c);
    }
    bool is_matched = at == size && c.is_matched;
    buffer_free(&targets);
    closure_free(&c);
    return is_matched;
}

/* ---- New automata ---- */

/* An automaton whose states each stand for a list of other automata's states. */
struct derived {
    struct nfa nfa;
    struct interner lists; /* each value is a state */
};

static uint32_t derived_state(struct derived *d, const uint32_t *states, size_t count)
{
    uint32_t next = d->lists.count;
    uint32_t number;
    if (!builder_intern(d->nfa.builder, &d->lists, count ? (const void *)states : "",
                        count * sizeof *states, &number))
        return NFA_MATCHED;
    if (number == next)
        interner_entry(&d->lists, number)->value = number ? nfa_state(&d->nfa) : NFA_START;
    return interner_entry(&d->lists, number)->value;
}

/* The first state stands for the start of `count` automata, which is 1 or 2. */
static struct derived derived_begin(struct grammar_builder *builder, size_t count)
{
    struct derived d = {nfa_empty(builder), interner_empty(builder->edges.allocator)};
    derived_state(&d, (uint32_t[]){NFA_START, NFA_START}, count);
    return d;
}

static void pairs_add(struct derived *d, uint32_t from, const struct closure closures[2])
{
    struct grammar_builder *builder = d->nfa.builder;
    const struct move *a = (const struct move *)closures[0].moves.bytes;
    const struct move *b = (const struct move *)closures[1].moves.bytes;
    if (closures[0].is_matched && closures[1].is_matched)
        nfa_skip(&d->nfa, from, NFA_MATCHED);
    size_t b_count = BUFFER_COUNT(&closures[1].moves, struct move);
    for (size_t i = 0; i < BUFFER_COUNT(&closures[0].moves, struct move); i++) {
        for (size_t j = 0; j < b_count && !builder_has_failed(builder); j++) {
            uint32_t class = class_intersection(builder, a[i].number, b[j].number);
            if (class)
                character_move_add(&d->nfa, from,
                                   derived_state(d, (uint32_t[]){a[i].to, b[j].to}, 2), class);
        }
    }
}

struct nfa nfa_intersection(struct nfa *a, struct nfa *b)
{
    struct grammar_builder *builder = a->builder;
    struct derived d = derived_begin(builder, 2);
    struct closure closures[] = {closure_empty(builder), closure_empty(builder)};
    for (uint32_t i = 0; i < d.lists.count && !builder_has_failed(builder); i++) {
        struct interned pair = *interner_entry(&d.lists, i);
        closure_take(a, pair.key, 1, &closures[0]);
        closure_take(b, (const uint32_t *)pair.key + 1, 1, &closures[1]);
        pairs_add(&d, pair.value, closures);
    }
    closure_free(&closures[0]);
    closure_free(&closures[1]);
    interner_free(&d.lists);
    return d.nfa;
}

/* Lists, in order, each character at which some move's class starts or stops. */
static void boundaries_list(struct grammar_builder *builder, const struct closure *c,
                            struct buffer *boundaries)
{
    builder_append(builder, boundaries, (uint32_t[]){0, LAST_CHARACTER + 1}, 2 * sizeof(uint32_t));
    for (size_t i = 0; i < BUFFER_COUNT(&c->moves, struct move); i++) {
        struct class_ranges ranges =
            class_ranges(builder, ((const struct move *)c->moves.bytes)[i].number);
        for (size_t at = 0; at < ranges.count && builder_spend(builder, 1); at++)
            builder_append(builder, boundaries,
                           (uint32_t[]){ranges.list[at].first, ranges.list[at].last + 1},
                           2 * sizeof(uint32_t));
    }
    numbers_sort(boundaries);
}

struct step {
    uint32_t to; /* first, so that steps sort as numbers */
    struct characters range;
};

/* Adds one move for all the steps that lead to the same state. */
static void steps_add(struct nfa *nfa, uint32_t from, struct step *steps, size_t count)
{
    struct buffer set = builder_buffer(nfa->builder);
    if (count)
        qsort(steps, count, sizeof *steps, numbers_compare);
    for (size_t i = 0; i < count; i++) {
        buffer_append(&set, &steps[i].range, sizeof steps[i].range);
        if (i + 1 < count && steps[i + 1].to == steps[i].to)
            continue;
        character_move_add(nfa, from, steps[i].to, class_of(nfa->builder, &set));
        buffer_truncate(&set, 0);
    }
    buffer_free(&set);
}

static void subsets_add(struct derived *d, uint32_t from, const struct closure *c)
{
    struct grammar_builder *builder = d->nfa.builder;
    struct buffer boundaries = builder_buffer(builder);
    struct buffer targets = builder_buffer(builder);
    struct buffer steps = builder_buffer(builder);
    boundaries_list(builder, c, &boundaries);
    const uint32_t *at = (const uint32_t *)boundaries.bytes;
    for (size_t i = 1; i < BUFFER_COUNT(&boundaries, uint32_t) && !builder_has_failed(builder);
         i++) {
        targets_list(builder, c, at[i - 1], &targets);
        struct step step = {
            derived_state(d, (uint32_t *)targets.bytes, BUFFER_COUNT(&targets, uint32_t)),
            {at[i - 1], at[i] - 1}};
        builder_append(builder, &steps, &step, sizeof step);
    }
    steps_add(&d->nfa, from, (struct step *)steps.bytes, BUFFER_COUNT(&steps, struct step));
    buffer_free(&boundaries);
    buffer_free(&targets);
    buffer_free(&steps);
}

static struct nfa nfa_complement(struct nfa *nfa)
{
    struct derived d = derived_begin(nfa->builder, 1);
    struct closure c = closure_empty(nfa->builder);
    for (uint32_t i = 0; i < d.lists.count && !builder_has_failed(nfa->builder); i++) {
        struct interned subset = *interner_entry(&d.lists, i);
        closure_take(nfa, subset.key, subset.size / sizeof(uint32_t), &c);
        if (!c.is_matched)
            nfa_skip(&d.nfa, subset.value, NFA_MATCHED);
        subsets_add(&d, subset.value, &c);
    }
    closure_free(&c);
    interner_free(&d.lists);
    return d.nfa;
}

struct nfa nfa_difference(struct nfa *a, struct nfa *b)
{
    struct nfa complement = nfa_complement(b);
    struct nfa difference = nfa_intersection(a, &complement);
    nfa_free(&complement);
    return difference;
}

void nfa_restrict(struct nfa *nfa, struct nfa *other, bool is_negated)
{
    struct nfa restricted = is_negated ? nfa_difference(nfa, other) : nfa_intersection(nfa, other);
    nfa_free(nfa);
    *nfa = restricted;
}

/* Every state of a derived automaton can be reached. */
bool nfa_is_empty(const struct nfa *nfa)
{
    for (size_t i = 0; i < BUFFER_COUNT(&nfa->moves, struct move); i++) {
        if (((const struct move *)nfa->moves.bytes)[i].to == NFA_MATCHED)
            return false;
    }
    return true;
}
