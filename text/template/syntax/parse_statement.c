/* Jinja's tags. Each tag's parser starts after its name and stops before its last "%}". */
#include "text/template/syntax/parser.h"
#include "text/template/syntax/shadowing.h"

static const struct statement *parse_statements(struct parser *parser);

static struct statement *statement_new(struct parser *parser)
{
    struct statement *statement = sandbox_new(parser->box, 1, sizeof *statement);
    statement->at = parser->next->at;
    return statement;
}

/* Parses from the end of a tag to the name of the tag that divides or closes its body. */
static const struct statement *parse_body(struct parser *parser)
{
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    const struct statement *body = parse_statements(parser);
    parser_accept(parser, "{%");
    return body;
}

/* Parses a body in which `break` is allowed only if `in_loop`, whatever encloses it. */
static const struct statement *parse_inner_body(struct parser *parser, bool in_loop)
{
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    const struct statement *body = parse_body(parser);
    parser->in_loop = outer;
    return body;
}

static void target_check(struct parser *parser, const struct expression *target)
{
    if (target->kind == EXPRESSION_TUPLE) {
        for (const struct operand *part = target->operands; part; part = part->next)
            target_check(parser, part->expression);
        return;
    }
    const struct expression *name = target->kind == EXPRESSION_ATTRIBUTE ? target->subject : target;
    if (name->kind != EXPRESSION_NAME) {
        parser->box->at = target->at;
        sandbox_fail(parser->box, "only a name or a namespace's attribute can be assigned to");
    }
}

static const struct expression *parse_target(struct parser *parser)
{
    const struct expression *target = parse_tuple(parser, parse_postfixed);
    target_check(parser, target);
    return target;
}

/* An elif is an `if` that is the whole of an `else`. */
static void parse_if(struct parser *parser, struct statement *branch)
{
    for (;;) {
        branch->kind = STATEMENT_IF;
        branch->condition = parse_tuple(parser, parse_expression);
        branch->body = parse_body(parser);
        if (!parser_accept(parser, "elif"))
            break;
        struct statement *next = statement_new(parser);
        branch->otherwise = next;
        branch = next;
    }
    if (parser_accept(parser, "else"))
        branch->otherwise = parse_body(parser);
    parser_expect(parser, "endif");
}

static void parse_for(struct parser *parser, struct statement *loop)
{
    loop->kind = STATEMENT_FOR;
    loop->target = parse_target(parser);
    parser_expect(parser, "in");
    loop->value = parse_tuple(parser, parse_unconditional);
    if (parser_accept(parser, "if"))
        loop->condition = parse_expression(parser);
    if (lexeme_is(parser->next, "recursive"))
        sandbox_fail(parser->box, "recursive loops are not supported. Use a macro");
    loop->body = parse_inner_body(parser, true);
    if (parser_accept(parser, "else"))
        loop->otherwise = parse_body(parser);
    parser_expect(parser, "endfor");
}

/* Parses any filters, and then the body that they apply to. */
static const struct expression *parse_block(struct parser *parser, bool filtered, const char *end)
{
    struct expression *block = expression_new(parser, EXPRESSION_BLOCK, NULL);
    const struct expression *result = filtered ? parse_filter(parser, block) : block;
    while (parser_accept(parser, "|"))
        result = parse_filter(parser, result);
    block->body = parse_inner_body(parser, false);
    parser_expect(parser, end);
    return result;
}

static void parse_set(struct parser *parser, struct statement *set)
{
    set->kind = STATEMENT_SET;
    set->target = parse_target(parser);
    set->value = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                            : parse_block(parser, false, "endset");
}

static void parse_filter_tag(struct parser *parser, struct statement *output)
{
    output->kind = STATEMENT_OUTPUT;
    output->value = parse_block(parser, true, "endfilter");
}

static void parse_parameters(struct parser *parser, struct expression *macro)
{
    parser_expect(parser, "(");
    struct operand *last = NULL;
    while (!parser_accept(parser, ")")) {
        if (last)
            parser_expect(parser, ",");
        last = operand_add(parser, macro, last);
        last->name = parser_expect_name(parser);
        if (parser_accept(parser, "="))
            last->expression = parse_expression(parser);
    }
}

static void parse_macro_body(struct parser *parser, struct expression *macro, const char *end)
{
    unsigned outer = parser->macro_extras;
    parser->macro_extras = 0;
    macro->body = parse_inner_body(parser, false);
    macro->macro_extras = parser->macro_extras;
    parser->macro_extras |= outer;
    parser_expect(parser, end);
}

static void parse_macro(struct parser *parser, struct statement *set)
{
    struct expression *name = expression_new(parser, EXPRESSION_NAME, NULL);
    struct expression *macro = expression_new(parser, EXPRESSION_MACRO, NULL);
    macro->value = name->value = parser_expect_name(parser);
    parse_parameters(parser, macro);
    parse_macro_body(parser, macro, "endmacro");
    set->kind = STATEMENT_SET;
    set->target = name;
    set->value = macro;
}

/* The body becomes a macro, passed as the argument `caller`. */
static void parse_call_tag(struct parser *parser, struct statement *output)
{
    struct expression *caller = expression_new(parser, EXPRESSION_MACRO, NULL);
    caller->value = value_string(parser->box, str_of("caller"));
    if (lexeme_is(parser->next, "("))
        parse_parameters(parser, caller);
    struct expression *call = parse_expression(parser);
    if (call->kind != EXPRESSION_CALL)
        parser_refuse(parser, "a call");
    parse_macro_body(parser, caller, "endcall");

    const struct operand *others = call->operands;
    *operand_add(parser, call, NULL) = (struct operand){
        .expression = caller, .role = OPERAND_NAMED, .name = caller->value, .next = others};
    output->kind = STATEMENT_OUTPUT;
    output->value = call;
}

static void parse_with(struct parser *parser, struct statement *with)
{
    with->kind = STATEMENT_WITH;
    for (const struct statement **tail = &with->assignments; !lexeme_is(parser->next, "%}");) {
        if (with->assignments)
            parser_expect(parser, ",");
        struct statement *set = statement_new(parser);
        set->kind = STATEMENT_SET;
        set->target = parse_target(parser);
        parser_expect(parser, "=");
        set->value = parse_expression(parser);
        *tail = set;
        tail = &set->next;
    }
    with->body = parse_body(parser);
    parser_expect(parser, "endwith");
}

/* {% generation %} tells training which text is the assistant's. In a prompt it is only a scope. */
static void parse_generation(struct parser *parser, struct statement *with)
{
    with->kind = STATEMENT_WITH;
    with->body = parse_inner_body(parser, false);
    parser_expect(parser, "endgeneration");
}

static void jump_check(struct parser *parser)
{
    if (!parser->in_loop)
        sandbox_fail(parser->box, "'break' and 'continue' belong in the body of a loop");
}

static void parse_break(struct parser *parser, struct statement *jump)
{
    jump_check(parser);
    jump->kind = STATEMENT_BREAK;
}

static void parse_continue(struct parser *parser, struct statement *jump)
{
    jump_check(parser);
    jump->kind = STATEMENT_CONTINUE;
}

static const struct {
    const char *name;
    void (*parse)(struct parser *parser, struct statement *statement);
} tags[] = {
    {"break", parse_break},
    {"call", parse_call_tag},
    {"continue", parse_continue},
    {"filter", parse_filter_tag},
    {"for", parse_for},
    {"generation", parse_generation},
    {"if", parse_if},
    {"macro", parse_macro},
    {"set", parse_set},
    {"with", parse_with},
};

static void parse_tag(struct parser *parser, struct statement *statement)
{
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (parser_accept(parser, tags[i].name)) {
            tags[i].parse(parser, statement);
            return;
        }
    }
    parser_refuse(parser, "a supported tag");
}

static struct statement *parse_statement(struct parser *parser)
{
    struct statement *statement = statement_new(parser);
    statement->kind = STATEMENT_OUTPUT;
    if (parser_accept(parser, "{%")) {
        parse_tag(parser, statement);
        parser_expect(parser, "%}");
    } else if (parser_accept(parser, "{{")) {
        statement->value = parse_tuple(parser, parse_expression);
        parser_expect(parser, "}}");
    } else {
        struct expression *text = expression_new(parser, EXPRESSION_CONSTANT, NULL);
        text->value = parser_take(parser)->value;
        statement->value = text;
    }
    return statement;
}

static bool lexeme_ends_body(const struct lexeme *lexeme)
{
    if (!lexeme_is(lexeme, "{%"))
        return lexeme->kind == LEXEME_END;
    const struct lexeme *name = lexeme->next;
    return lexeme_is(name, "elif") || lexeme_is(name, "else") ||
           str_starts_with(name->spelling, str_of("end"));
}

static const struct statement *parse_statements(struct parser *parser)
{
    sandbox_descend(parser->box);
    const struct statement *first = NULL;
    for (const struct statement **tail = &first; !lexeme_ends_body(parser->next);) {
        struct statement *statement = parse_statement(parser);
        *tail = statement;
        tail = &statement->next;
    }
    sandbox_ascend(parser->box);
    return first;
}

const struct statement *syntax_parse(struct sandbox *box, struct str source)
{
    struct parser parser = {.box = box, .next = lexer_run(box, source)};
    const struct statement *body = parse_statements(&parser);
    if (parser_accept(&parser, "{%"))
        sandbox_fail(box, "'%.*s' belongs to no open tag", STR_QUOTE(parser.next->spelling));
    return shadowing_apply(box, body);
}
