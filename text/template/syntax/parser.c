/* The parser's cursor, and the making of nodes. */
#include "text/template/syntax/parser.h"

#include <stdio.h>

bool lexeme_is(const struct lexeme *lexeme, const char *word)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           str_is(lexeme->spelling, word);
}

const struct lexeme *parser_take(struct parser *parser)
{
    const struct lexeme *taken = parser->next;
    parser->next = taken->next;
    parser->box->at = parser->next->at;
    return taken;
}

bool parser_accept(struct parser *parser, const char *word)
{
    if (!lexeme_is(parser->next, word))
        return false;
    parser_take(parser);
    return true;
}

void parser_refuse(struct parser *parser, const char *wanted)
{
    if (parser->next->kind == LEXEME_END)
        sandbox_fail(parser->box, "expected %s, found the end of the template", wanted);
    sandbox_fail(parser->box, "expected %s, found '%.*s'", wanted,
                 STR_QUOTE(parser->next->spelling));
}

void parser_expect(struct parser *parser, const char *word)
{
    if (parser_accept(parser, word))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    parser_refuse(parser, quoted);
}

struct value parser_expect_name(struct parser *parser)
{
    if (parser->next->kind != LEXEME_NAME)
        parser_refuse(parser, "a name");
    return parser_take(parser)->value;
}

struct expression *expression_new(struct parser *parser, enum expression_kind kind,
                                  const struct expression *subject)
{
    struct expression *expression = sandbox_new(parser->box, 1, sizeof *expression);
    expression->kind = kind;
    expression->at = parser->next->at;
    expression->subject = subject;
    return expression;
}

struct operand *operand_add(struct parser *parser, struct expression *owner, struct operand *last)
{
    struct operand *operand = sandbox_new(parser->box, 1, sizeof *operand);
    operand->at = parser->next->at;
    *(last ? &last->next : &owner->operands) = operand;
    owner->operand_count++;
    return operand;
}
