/* What the statement and expression halves of the recursive-descent parser share: a cursor over the
 * lexemes, and the expression grammar. */
#pragma once

#include "text/template/syntax/lexer.h"
#include "text/template/syntax/syntax.h"

struct parser {
    struct sandbox *box; /* its position is that of `next` */
    const struct lexeme *next;
    bool in_loop;
    unsigned macro_extras; /* the extras mentioned since the innermost macro began */
};

/* A word is a name or a symbol. */
bool lexeme_is(const struct lexeme *lexeme, const char *word);
const struct lexeme *parser_take(struct parser *parser);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
struct value parser_expect_name(struct parser *parser);
/* Fails with "expected <wanted>, found <the next lexeme>". */
_Noreturn void parser_refuse(struct parser *parser, const char *wanted);

/* The node's position is that of the next lexeme. */
struct expression *expression_new(struct parser *parser, enum expression_kind kind,
                                  const struct expression *subject);
/* Adds an operand after `last`, which is NULL for the first. */
struct operand *operand_add(struct parser *parser, struct expression *owner, struct operand *last);

typedef struct expression *parse_fn(struct parser *parser);

struct expression *parse_expression(struct parser *parser);
/* Stops before an `if`, which may be a loop's condition. */
struct expression *parse_unconditional(struct parser *parser);
/* A literal, a name or something in brackets, with any attributes, items and calls after it. */
struct expression *parse_postfixed(struct parser *parser);
/* One item, or a tuple of them if there is a comma. */
struct expression *parse_tuple(struct parser *parser, parse_fn *parse_item);
/* One filter, from its name on. */
struct expression *parse_filter(struct parser *parser, const struct expression *subject);
