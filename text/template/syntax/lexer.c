/* The lexer. The sandbox's position is that of the first byte not yet read. */
#include "text/template/syntax/lexer.h"

#include <utf8proc.h>

#include "runtime/utf8.h"
#include "text/template/strings/letters.h"
#include "text/template/values/numeral.h"

#define DIGITS "0123456789"

struct lexer {
    struct sandbox *box;
    struct str source;
    struct str rest;
    const struct lexeme **tail;
};

static void lexer_skip(struct lexer *lexer, size_t size)
{
    struct position *position = &lexer->box->at;
    for (size_t at = 0; at < size; position->column++)
        if (str_next(lexer->rest, &at) == '\n')
            *position = (struct position){position->line + 1, 0};
    lexer->rest = str_from(lexer->rest, size);
}

static size_t space_end(struct lexer *lexer, size_t at)
{
    return lexer->rest.size - str_strip_left(lexer->box, str_from(lexer->rest, at), NULL).size;
}

static bool lexer_sees(const struct lexer *lexer, size_t at, const char *text)
{
    return str_starts_with(str_from(lexer->rest, at), str_of(text));
}

/* Makes a lexeme of the next `size` bytes. */
static struct lexeme *lexer_emit(struct lexer *lexer, enum lexeme_kind kind, size_t size)
{
    struct lexeme *lexeme = sandbox_new(lexer->box, 1, sizeof *lexeme);
    *lexeme = (struct lexeme){.kind = kind, .at = lexer->box->at, .next = lexeme};
    lexeme->spelling = str_cut(lexer->rest, 0, size);
    if (kind == LEXEME_TEXT || kind == LEXEME_NAME)
        lexeme->value = value_string(lexer->box, lexeme->spelling);
    *lexer->tail = lexeme;
    lexer->tail = &lexeme->next;
    lexer_skip(lexer, size);
    return lexeme;
}

/* Reads the escape after a backslash at *at, as Python's unicode_escape does. */
static void escape_read(struct lexer *lexer, size_t *at, struct writer *out)
{
    static const char names[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    struct str s = lexer->rest;
    char name = str_peek(s, *at);
    int64_t character = 0;
    if (str_peek_in(s, *at, names)) {
        character = (unsigned char)meanings[strchr(names, name) - names];
        ++*at;
    } else if (str_peek_in(s, *at, "01234567")) {
        for (size_t end = *at + 3; *at < end && str_peek_in(s, *at, "01234567"); ++*at)
            character = character * 8 + (s.bytes[*at] - '0');
    } else if (str_peek_in(s, *at, "xuUN")) {
        size_t start = ++*at;
        size_t count = name == 'x' ? 2 : name == 'u' ? 4 : 8;
        while (*at < start + count && str_peek_in(s, *at, DIGITS "abcdefABCDEF"))
            ++*at;
        if (name == 'N' || *at < start + count ||
            !numeral_read_integer(lexer->box, str_cut(s, start, *at), 16, &character) ||
            !utf8proc_codepoint_valid((int32_t)character))
            sandbox_fail(lexer->box, "the string has a \\%c escape that names no character", name);
    } else if (name == '\n') {
        ++*at;
        return;
    } else {
        character = '\\';
    }
    writer_add_character(out, (int32_t)character, false);
}

static void string_lex(struct lexer *lexer)
{
    struct str s = lexer->rest;
    struct writer out = {.box = lexer->box};
    size_t at = 1;
    while (str_peek(s, at) != s.bytes[0]) {
        if (at == s.size)
            sandbox_fail(lexer->box, "the string has no closing quote");
        int32_t character = str_next(s, &at);
        if (character == '\\')
            escape_read(lexer, &at, &out);
        else
            writer_add_character(&out, character, false);
    }
    lexer_emit(lexer, LEXEME_LITERAL, at + 1)->value = value_string(lexer->box, writer_str(&out));
}

/* Where a real ends, given where its whole part does. */
static size_t real_end(struct str s, size_t end)
{
    if (str_peek(s, end) == '.' && str_peek_in(s, end + 1, DIGITS))
        end = numeral_digits_end(s, end + 1, 10);
    size_t exponent = end + 1 + str_peek_in(s, end + 1, "+-");
    if (str_peek_in(s, end, "eE") && str_peek_in(s, exponent, DIGITS))
        end = numeral_digits_end(s, exponent, 10);
    return end;
}

static void number_lex(struct lexer *lexer)
{
    struct str s = lexer->rest;
    int base = numeral_prefix_base(s);
    size_t whole = base ? numeral_digits_end(s, 2, base) : numeral_digits_end(s, 0, 10);
    /* In a.0.1 the digits are indices. */
    size_t end = base || s.bytes[-1] == '.' ? whole : real_end(s, whole);
    struct value number = end == whole ? value_integer(0) : value_real(0);
    s.size = end;
    if (end == whole ? !numeral_read_integer(lexer->box, s, 0, &number.integer)
                     : !numeral_read_real(lexer->box, s, &number.real))
        sandbox_fail(lexer->box, "'%.*s' is not a number", STR_QUOTE(s));
    lexer_emit(lexer, LEXEME_LITERAL, end)->value = number;
}

static size_t name_size(struct str s)
{
    size_t size = 0;
    for (size_t at = 0; at < s.size && letter_is_in_word(str_next(s, &at));)
        size = at;
    return size;
}

static size_t symbol_size(const struct lexer *lexer)
{
    static const char *const pairs[] = {"**", "//", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (lexer_sees(lexer, 0, pairs[i]))
            return 2;
    if (!str_peek_in(lexer->rest, 0, "+-*/%~<>=.,:|()[]{}"))
        sandbox_fail(lexer->box, "unexpected character '%.*s'",
                     (int)str_offset(lexer->box, lexer->rest, 1), lexer->rest.bytes);
    return 1;
}

/* If `delimiter` is at `at`, with or without a sign, returns where the text resumes. Otherwise
 * 0. */
static size_t tag_end(struct lexer *lexer, size_t at, const char *delimiter)
{
    bool prints = delimiter[0] == '}';
    char sign = str_peek_in(lexer->rest, at, prints ? "-" : "-+") ? lexer->rest.bytes[at++] : '\0';
    if (!lexer_sees(lexer, at, delimiter))
        return 0;
    at += 2;
    if (sign == '-')
        return space_end(lexer, at);
    return at + (!sign && !prints && str_peek(lexer->rest, at) == '\n');
}

/* Where a tag's contents start, if it opens at `at`. */
static size_t tag_start(const struct lexer *lexer, size_t at)
{
    return at + 2 + str_peek_in(lexer->rest, at + 2, "-+");
}

static void tag_lex(struct lexer *lexer, const char *delimiter)
{
    struct position opened = lexer->box->at;
    size_t sign_size = tag_start(lexer, 0) - 2;
    lexer_emit(lexer, LEXEME_SYMBOL, 2);
    lexer_skip(lexer, sign_size);
    for (int brackets = 0;;) {
        lexer_skip(lexer, space_end(lexer, 0));
        size_t end = brackets > 0 ? 0 : tag_end(lexer, 0, delimiter);
        if (end) {
            lexer_emit(lexer, LEXEME_SYMBOL, end)->spelling = str_of(delimiter);
            return;
        }
        if (lexer->rest.size == 0) {
            lexer->box->at = opened;
            sandbox_fail(lexer->box, "the tag has no closing '%s', or a bracket is open",
                         delimiter);
        }
        brackets += str_peek_in(lexer->rest, 0, "([{") - str_peek_in(lexer->rest, 0, ")]}");
        size_t name = name_size(lexer->rest);
        if (str_peek_in(lexer->rest, 0, "'\""))
            string_lex(lexer);
        else if (str_peek_in(lexer->rest, 0, DIGITS))
            number_lex(lexer);
        else if (name)
            lexer_emit(lexer, LEXEME_NAME, name);
        else
            lexer_emit(lexer, LEXEME_SYMBOL, symbol_size(lexer));
    }
}

/* Emits the text before the tag at `tag`, without the white space that the tag strips. */
static void text_lex(struct lexer *lexer, size_t tag)
{
    struct str s = lexer->rest;
    size_t size = tag;
    size_t stripped = str_strip_right(lexer->box, str_cut(s, 0, tag), NULL).size;
    if (str_peek(s, tag + 2) == '-') {
        size = stripped;
    } else if (str_peek_in(s, tag + 1, "%#") && str_peek(s, tag + 2) != '+') {
        size_t line = tag;
        while (line > stripped && s.bytes[line - 1] != '\n')
            line--;
        const char *start = s.bytes + line;
        size = start == lexer->source.bytes || start[-1] == '\n' ? line : tag;
    }
    if (size)
        lexer_emit(lexer, LEXEME_TEXT, size);
    lexer_skip(lexer, tag - size);
}

/* If the tag {% word %} is at `at`, returns where the text resumes. Otherwise 0. */
static size_t word_tag_end(struct lexer *lexer, size_t at, const char *word)
{
    if (!lexer_sees(lexer, at, "{%"))
        return 0;
    at = space_end(lexer, tag_start(lexer, at));
    if (!lexer_sees(lexer, at, word))
        return 0;
    return tag_end(lexer, space_end(lexer, at + strlen(word)), "%}");
}

static void raw_lex(struct lexer *lexer, size_t start)
{
    /* Unlike other tags, {% raw %} keeps the newline after it. */
    if (lexer_sees(lexer, start - 3, "%}\n") && !lexer_sees(lexer, start - 4, "-"))
        start--;
    for (size_t at = start; at < lexer->rest.size; at++) {
        size_t end = word_tag_end(lexer, at, "endraw");
        if (end) {
            lexer_skip(lexer, start);
            text_lex(lexer, at - start);
            lexer_skip(lexer, end - at);
            return;
        }
    }
    sandbox_fail(lexer->box, "'raw' has no 'endraw'");
}

static void comment_skip(struct lexer *lexer)
{
    for (size_t at = tag_start(lexer, 0); at < lexer->rest.size; at++) {
        size_t end = tag_end(lexer, at, "#}");
        if (end) {
            lexer_skip(lexer, end);
            return;
        }
    }
    sandbox_fail(lexer->box, "the comment has no closing '#}'");
}

/* Every kind of line end becomes "\n", and the last one is dropped. */
static struct str source_normalize(struct sandbox *box, struct str source)
{
    char *bytes = sandbox_new(box, source.size, 1);
    size_t size = 0;
    for (size_t at = 0; at < source.size; at++) {
        bytes[size++] = source.bytes[at] == '\r' ? '\n' : source.bytes[at];
        at += source.bytes[at] == '\r' && str_peek(source, at + 1) == '\n';
    }
    return (struct str){.bytes = bytes, .size = size - (size && bytes[size - 1] == '\n')};
}

static size_t tag_find(struct str s)
{
    size_t at = 0;
    while (at < s.size && !(s.bytes[at] == '{' && str_peek_in(s, at + 1, "{%#")))
        at++;
    return at;
}

const struct lexeme *lexer_run(struct sandbox *box, struct str source)
{
    const struct lexeme *first = NULL;
    source = source_normalize(box, source);
    struct lexer lexer = {box, source, source, &first};
    box->at = (struct position){1, 1};
    size_t valid = utf8_valid_prefix(source.bytes, source.size);
    if (valid < source.size) {
        lexer_skip(&lexer, valid);
        sandbox_fail(box, "not valid UTF-8. Save the template in that encoding");
    }
    for (;;) {
        text_lex(&lexer, tag_find(lexer.rest));
        if (lexer.rest.size == 0)
            break;
        size_t raw = word_tag_end(&lexer, 0, "raw");
        if (raw)
            raw_lex(&lexer, raw);
        else if (lexer_sees(&lexer, 0, "{#"))
            comment_skip(&lexer);
        else
            tag_lex(&lexer, lexer_sees(&lexer, 0, "{{") ? "}}" : "%}");
    }
    lexer_emit(&lexer, LEXEME_END, 0);
    return first;
}
