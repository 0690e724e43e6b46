/* Turns terms into rules. Each conjunction becomes a rule once, so a schema that refers to itself
 * simply calls itself. */
#pragma once

#include "text/grammar/schema/quoting.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/schema/terms/values.h"

struct compiler {
    const struct json_rules *rules;
    struct grammar_builder *builder;
    struct schema_reader *reader;
    struct reading reading;
    bool is_exact;
    bool is_relaxed;
    /* The root has a $schema, so its author means what the standard says. Other schemas are mostly
     * written for a model, and list all that they want. */
    bool is_standard;
    bool is_at_target;    /* and not yet at a value within it */
    struct interner made; /* rules, by conjunction or by term */
    struct buffer tasks;  /* rules whose edges are still to be added */
    struct error *error;
};

/* Compiles the target, with the `ignored` keywords as faults. In SCHEMA_LENIENT, only the builder
 * can fail. */
bool target_compile(const struct json_rules *rules, struct schema_target target, uint64_t ignored,
                    uint32_t *rule, struct error *error);

/* The rule for a value. Its edges are added later. */
uint32_t compiler_rule(struct compiler *c, uint32_t conjunction);
/* Meets something that cannot be enforced. An exact compiler sets its error and returns false. A
 * lenient one returns true, and its caller goes on without the constraint. */
bool compiler_waive(struct compiler *c, const struct constraint *constraint, const char *why);
/* The same for any fault of the term that applies to the kinds. */
bool compiler_waive_faults(struct compiler *c, struct term term, unsigned kinds);
/* Lists the values, as `const json_t *`, of a term that term_literals limits. */
bool compiler_literals_list(struct compiler *c, struct term term, struct buffer *values);
/* Waives each value of the kind that the term excludes. */
bool compiler_waive_exclusions(struct compiler *c, struct term term, enum json_kind kind);

/* Each adds edges from `from` to GRAMMAR_END, for the term's values of one kind. */
bool numbers_add(struct compiler *c, uint32_t from, struct term term);
void strings_add(struct compiler *c, uint32_t from, struct term term, struct quoting quoting);
bool arrays_add(struct compiler *c, uint32_t from, struct term term);
bool objects_add(struct compiler *c, uint32_t from, struct term term);

/* Adds those strings of an automaton that the quoting can hold. */
void quoted_nfa_add(struct nfa *nfa, uint32_t from, struct counts lengths, struct quoting quoting);
