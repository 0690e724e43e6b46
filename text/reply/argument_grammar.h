/* The grammar of a call's arguments, in the layouts that write them one by one and not as JSON. */
#pragma once

#include "text/grammar/schema/schema.h"
#include "text/reply/markup_grammar.h"

/* What the arguments of all the tools in one grammar share. */
struct argument_rules {
    const struct markup_rules *markup;
    struct json_rules values;
    const char *key_end; /* without its outer whitespace */
    /* For an argument that is a string with no escapes. `string_end` is NULL if none is. */
    const char *string_end;       /* which the string may not hold */
    uint32_t string_end_rule;     /* that text, with the template's whitespace before it */
    uint32_t lenient_end_rule;    /* the same, where the whitespace is optional */
    uint32_t cdata_end_rule;      /* the same, after the end of a CDATA section */
    const char *after_string_end; /* whitespace */
    struct arena arena;
};

/* A lack of memory is left for builder_finish to report. */
void argument_rules_init(struct argument_rules *rules, const struct markup_rules *markup);
void argument_rules_free(struct argument_rules *rules);

/* Adds the arguments, from `from` to GRAMMAR_END. They use the flags of the rule that `from` is in.
 * Of `target`, it reads the root and the mode. */
bool arguments_add(const struct argument_rules *rules, uint32_t from, struct schema_target target,
                   struct error *error);
