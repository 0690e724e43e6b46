/* Cuts a template into lexemes. Comments and the white space that Jinja drops with trim_blocks,
 * lstrip_blocks and "-" are gone by the time the parser looks. */
#pragma once

#include "text/template/values/value.h"

enum lexeme_kind {
    LEXEME_TEXT,    /* outside tags */
    LEXEME_LITERAL, /* a string or a number */
    LEXEME_NAME,
    LEXEME_SYMBOL, /* an operator, a bracket, or a tag's delimiter without its "-" or "+" */
    LEXEME_END,
};

struct lexeme {
    enum lexeme_kind kind;
    struct position at;
    struct str spelling;
    struct value value;        /* set for text, a literal or a name */
    const struct lexeme *next; /* LEXEME_END points to itself */
};

/* The lexemes hold their own copy of `source`, which need not be valid UTF-8. */
const struct lexeme *lexer_run(struct sandbox *box, struct str source);
