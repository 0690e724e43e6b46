/* Jinja's expression grammar, from the tightest binding to the loosest. */
#include "text/template/builtins/builtin.h"
#include "text/template/syntax/parser.h"

static struct expression *constant_new(struct parser *parser, struct value value)
{
    struct expression *constant = expression_new(parser, EXPRESSION_CONSTANT, NULL);
    constant->value = value;
    return constant;
}

static bool lexeme_is_string(const struct lexeme *lexeme)
{
    return lexeme->kind == LEXEME_LITERAL && lexeme->value.kind == VALUE_STRING;
}

/* Adjacent string literals are joined. */
static struct expression *parse_literal(struct parser *parser)
{
    struct expression *literal = constant_new(parser, parser->next->value);
    if (lexeme_is_string(parser_take(parser)) && lexeme_is_string(parser->next)) {
        struct writer out = {.box = parser->box};
        writer_add(&out, literal->value.string->str);
        while (lexeme_is_string(parser->next))
            writer_add(&out, parser_take(parser)->value.string->str);
        literal->value = value_string(parser->box, writer_str(&out));
    }
    return literal;
}

static struct expression *parse_name(struct parser *parser)
{
    struct expression *name = constant_new(parser, parser->next->value);
    const struct lexeme *word = parser_take(parser);
    if (lexeme_is(word, "true") || lexeme_is(word, "True"))
        name->value = value_boolean(true);
    else if (lexeme_is(word, "false") || lexeme_is(word, "False"))
        name->value = value_boolean(false);
    else if (lexeme_is(word, "none") || lexeme_is(word, "None"))
        name->value = value_none();
    else
        name->kind = EXPRESSION_NAME;
    parser->macro_extras |= (lexeme_is(word, "varargs") ? MACRO_VARARGS : 0) |
                            (lexeme_is(word, "kwargs") ? MACRO_KWARGS : 0) |
                            (lexeme_is(word, "caller") ? MACRO_CALLER : 0);
    return name;
}

/* Moves past the comma before the next item, or past `close` if there are no more. */
static bool items_continue(struct parser *parser, bool started, const char *close)
{
    if (started && !parser_accept(parser, ",")) {
        parser_expect(parser, close);
        return false;
    }
    return !parser_accept(parser, close);
}

static struct expression *parse_collection(struct parser *parser, enum expression_kind kind)
{
    struct expression *collection = expression_new(parser, kind, NULL);
    parser_take(parser);
    struct operand *last = NULL;
    while (items_continue(parser, last, kind == EXPRESSION_DICT ? "}" : "]")) {
        last = operand_add(parser, collection, last);
        last->expression = parse_expression(parser);
        if (kind == EXPRESSION_DICT) {
            parser_expect(parser, ":");
            last = operand_add(parser, collection, last);
            last->expression = parse_expression(parser);
        }
    }
    return collection;
}

static struct expression *parse_primary(struct parser *parser)
{
    if (parser->next->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    if (parser->next->kind == LEXEME_NAME)
        return parse_name(parser);
    if (lexeme_is(parser->next, "["))
        return parse_collection(parser, EXPRESSION_LIST);
    if (lexeme_is(parser->next, "{"))
        return parse_collection(parser, EXPRESSION_DICT);
    if (!parser_accept(parser, "("))
        parser_refuse(parser, "an expression");
    struct expression *inner = lexeme_is(parser->next, ")")
                                   ? expression_new(parser, EXPRESSION_TUPLE, NULL)
                                   : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
}

/* Starts after the "(". */
static struct expression *parse_arguments(struct parser *parser, struct expression *call)
{
    struct operand *last = NULL;
    bool named = false;
    while (items_continue(parser, last, ")")) {
        last = operand_add(parser, call, last);
        if (parser_accept(parser, "*")) {
            last->role = OPERAND_SPREAD;
        } else if (parser_accept(parser, "**")) {
            last->role = OPERAND_SPREAD_NAMED;
        } else if (lexeme_is(parser->next->next, "=")) {
            last->role = OPERAND_NAMED;
            last->name = parser_expect_name(parser);
            parser_take(parser);
            named = true;
        } else if (named) {
            parser_refuse(parser, "a named argument");
        }
        last->expression = parse_expression(parser);
    }
    return call;
}

static struct expression *parse_call(struct parser *parser, const struct expression *callee)
{
    struct expression *call = expression_new(parser, EXPRESSION_CALL, callee);
    call->at = callee->at;
    parser_take(parser);
    return parse_arguments(parser, call);
}

/* Starts after the ".". */
static struct expression *parse_attribute(struct parser *parser, const struct expression *owner)
{
    struct expression *access = expression_new(parser, EXPRESSION_ATTRIBUTE, owner);
    if (parser->next->value.kind == VALUE_INTEGER) {
        access->kind = EXPRESSION_ITEM;
        operand_add(parser, access, NULL)->expression = parse_literal(parser);
    } else {
        access->value = parser_expect_name(parser);
    }
    return access;
}

static struct expression *parse_bound(struct parser *parser)
{
    if (lexeme_is(parser->next, ":") || lexeme_is(parser->next, "]"))
        return constant_new(parser, value_none());
    return parse_expression(parser);
}

static struct expression *parse_subscript(struct parser *parser, const struct expression *owner)
{
    struct expression *access = expression_new(parser, EXPRESSION_ITEM, owner);
    parser_take(parser);
    struct operand *last = operand_add(parser, access, NULL);
    last->expression = parse_bound(parser);
    if (lexeme_is(parser->next, ":"))
        access->kind = EXPRESSION_SLICE;
    while (access->kind == EXPRESSION_SLICE && access->operand_count < 3) {
        last = operand_add(parser, access, last);
        last->expression =
            parser_accept(parser, ":") ? parse_bound(parser) : constant_new(parser, value_none());
    }
    parser_expect(parser, "]");
    return access;
}

struct expression *parse_postfixed(struct parser *parser)
{
    sandbox_descend(parser->box);
    struct expression *expression = parse_primary(parser);
    for (;;) {
        if (parser_accept(parser, "."))
            expression = parse_attribute(parser, expression);
        else if (lexeme_is(parser->next, "["))
            expression = parse_subscript(parser, expression);
        else if (lexeme_is(parser->next, "("))
            expression = parse_call(parser, expression);
        else
            break;
    }
    sandbox_ascend(parser->box);
    return expression;
}

/* An unknown filter or test fails only if it is reached, as in Jinja's branches. */
struct expression *parse_filter(struct parser *parser, const struct expression *subject)
{
    struct expression *filter = expression_new(parser, EXPRESSION_FILTER, subject);
    filter->value = parser_expect_name(parser);
    filter->builtin = builtin_find_filter(filter->value.string->str);
    return parser_accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

/* A test's one argument needs no brackets: `n is divisibleby 3`. */
static bool lexeme_starts_argument(const struct lexeme *lexeme)
{
    if (lexeme->kind == LEXEME_NAME)
        return !lexeme_is(lexeme, "else") && !lexeme_is(lexeme, "or") && !lexeme_is(lexeme, "and");
    return lexeme->kind == LEXEME_LITERAL || lexeme_is(lexeme, "[") || lexeme_is(lexeme, "{");
}

/* Starts after the "is". */
static struct expression *parse_test(struct parser *parser, const struct expression *subject)
{
    bool negated = parser_accept(parser, "not");
    struct expression *test = expression_new(parser, EXPRESSION_TEST, subject);
    test->value = parser_expect_name(parser);
    test->builtin = builtin_find_test(test->value.string->str);
    if (parser_accept(parser, "("))
        parse_arguments(parser, test);
    else if (lexeme_starts_argument(parser->next))
        operand_add(parser, test, NULL)->expression = parse_postfixed(parser);
    return negated ? expression_new(parser, EXPRESSION_NOT, test) : test;
}

static struct expression *parse_signed(struct parser *parser)
{
    bool minus = lexeme_is(parser->next, "-");
    if (!minus && !lexeme_is(parser->next, "+"))
        return parse_postfixed(parser);
    struct expression *sign =
        expression_new(parser, minus ? EXPRESSION_MINUS : EXPRESSION_PLUS, NULL);
    parser_take(parser);
    sandbox_descend(parser->box);
    sign->subject = parse_signed(parser);
    sandbox_ascend(parser->box);
    return sign;
}

static struct expression *parse_filtered(struct parser *parser)
{
    struct expression *expression = parse_signed(parser);
    for (;;) {
        if (parser_accept(parser, "|"))
            expression = parse_filter(parser, expression);
        else if (parser_accept(parser, "is"))
            expression = parse_test(parser, expression);
        else if (lexeme_is(parser->next, "("))
            expression = parse_call(parser, expression);
        else
            return expression;
    }
}

/* The operator that comes next; OPERATION_COUNT if none does, or it is looser than `loosest`. */
static enum operation operation_peek(const struct parser *parser, enum precedence loosest)
{
    for (enum operation operation = 0; operation < OPERATION_COUNT; operation++)
        if (operator_syntax[operation].precedence >= loosest &&
            lexeme_is(parser->next, operator_syntax[operation].symbol))
            return operation;
    return OPERATION_COUNT;
}

/* Precedence climbing. Operators of one precedence make one flat chain, so that a sum of a
 * thousand strings is no deeper than a sum of two. */
static struct expression *parse_operators(struct parser *parser, enum precedence loosest)
{
    sandbox_descend(parser->box);
    struct expression *left;
    if (loosest <= PRECEDENCE_NOT && parser_accept(parser, "not"))
        left = expression_new(parser, EXPRESSION_NOT, parse_operators(parser, PRECEDENCE_NOT));
    else
        left = parse_filtered(parser);

    struct operand *last = NULL;
    for (enum operation next; (next = operation_peek(parser, loosest)) != OPERATION_COUNT;) {
        enum precedence precedence = operator_syntax[next].precedence;
        if (!last || precedence != operator_syntax[last->operation].precedence) {
            left = expression_new(parser, EXPRESSION_CHAIN, left);
            last = NULL;
        }
        last = operand_add(parser, left, last);
        last->operation = next;
        parser_take(parser);
        if (next == OPERATION_NOT_IN)
            parser_expect(parser, "in");
        last->expression = parse_operators(parser, precedence + 1);
    }
    sandbox_ascend(parser->box);
    return left;
}

struct expression *parse_unconditional(struct parser *parser)
{
    return parse_operators(parser, PRECEDENCE_OR);
}

struct expression *parse_expression(struct parser *parser)
{
    sandbox_descend(parser->box);
    struct expression *expression = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        expression = expression_new(parser, EXPRESSION_CONDITIONAL, expression);
        struct operand *condition = operand_add(parser, expression, NULL);
        condition->expression = parse_unconditional(parser);
        struct operand *otherwise = operand_add(parser, expression, condition);
        otherwise->expression = parser_accept(parser, "else")
                                    ? parse_expression(parser)
                                    : constant_new(parser, value_undefined(NULL));
    }
    sandbox_ascend(parser->box);
    return expression;
}

static bool lexeme_ends_tuple(const struct lexeme *lexeme)
{
    return lexeme_is(lexeme, ")") || lexeme_is(lexeme, "}}") || lexeme_is(lexeme, "%}");
}

struct expression *parse_tuple(struct parser *parser, parse_fn *parse_item)
{
    struct expression *first = parse_item(parser);
    if (!lexeme_is(parser->next, ","))
        return first;
    struct expression *tuple = expression_new(parser, EXPRESSION_TUPLE, NULL);
    tuple->at = first->at;
    struct operand *last = operand_add(parser, tuple, NULL);
    last->expression = first;
    while (parser_accept(parser, ",") && !lexeme_ends_tuple(parser->next)) {
        last = operand_add(parser, tuple, last);
        last->expression = parse_item(parser);
    }
    return tuple;
}
