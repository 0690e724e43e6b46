/* Character classes and case mapping, from utf8proc's tables. */
#include "text/template/strings/letters.h"

#include <utf8proc.h>

enum {
    CAPITAL_DOTTED_I = 0x130,
    COMBINING_DOT = 0x307,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    LONGEST_FOLD = 3,
};

static bool category_within(int32_t character, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

bool letter_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
    return character == 0x85 ||
           category_within(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool letter_is_alphabetic(int32_t character)
{
    return category_within(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool letter_is_digit(int32_t character)
{
    return utf8proc_category(character) == UTF8PROC_CATEGORY_ND;
}

bool letter_is_alphanumeric(int32_t character)
{
    return letter_is_alphabetic(character) ||
           category_within(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool letter_is_in_word(int32_t character)
{
    return character == '_' || letter_is_alphanumeric(character);
}

bool letter_is_printable(int32_t character)
{
    return character == ' ' ||
           category_within(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool letter_has_case(int32_t character)
{
    return category_within(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

/* A letter such as ß or ﬁ has no single capital. It is expanded as case folding expands it. */
static void capital_write(struct writer *out, int32_t character, bool title, uint32_t mark)
{
    int32_t parts[LONGEST_FOLD];
    utf8proc_ssize_t count = 0;
    if (utf8proc_category(character) != UTF8PROC_CATEGORY_LU)
        count = utf8proc_decompose_char(character, parts, LONGEST_FOLD, UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || count > LONGEST_FOLD) {
        parts[0] = character;
        count = 1;
    }
    writer_add_character(out, (title ? utf8proc_totitle : utf8proc_toupper)(parts[0]), mark);
    for (int i = 1; i < count; i++)
        writer_add_character(out, title ? parts[i] : utf8proc_toupper(parts[i]), mark);
}

static void small_write(struct writer *out, int32_t character, bool ends_word, uint32_t mark)
{
    bool final_sigma = character == CAPITAL_SIGMA && ends_word;
    writer_add_character(out, final_sigma ? FINAL_SIGMA : utf8proc_tolower(character), mark);
    if (character == CAPITAL_DOTTED_I)
        writer_add_character(out, COMBINING_DOT, mark);
}

static bool casing_wants_capital(enum casing casing, bool first, int32_t before)
{
    switch (casing) {
    case CASING_CAPITALIZE:
        return first;
    case CASING_TITLE_METHOD:
        return !letter_has_case(before);
    case CASING_TITLE_FILTER:
        return letter_is_space(before) || (before > 0 && before < 0x80 && strchr("-({[<", before));
    default:
        return casing == CASING_UPPER;
    }
}

struct str letters_recase(struct sandbox *box, struct str s, enum casing casing)
{
    bool title = casing == CASING_CAPITALIZE || casing == CASING_TITLE_METHOD;
    struct writer out = {.box = box};
    sandbox_spend(box, s.size);
    writer_reserve(&out, 1, s.size);
    int32_t before = ' ';
    for (size_t at = 0; at < s.size;) {
        bool capital = casing_wants_capital(casing, at == 0, before);
        uint32_t mark = str_mark(s, at);
        int32_t character = str_next(s, &at);
        int32_t after = at < s.size ? str_next(s, &(size_t){at}) : ' ';
        bool ends_word = letter_has_case(before) && !letter_has_case(after);
        if (capital)
            capital_write(&out, character, title, mark);
        else
            small_write(&out, character, ends_word, mark);
        before = character;
    }
    return writer_str(&out);
}

bool letters_have_case(struct sandbox *box, struct str s, bool upper)
{
    sandbox_spend(box, s.size);
    bool found = false;
    for (size_t at = 0; at < s.size;) {
        int32_t character = str_next(s, &at);
        if (!letter_has_case(character))
            continue;
        if (utf8proc_category(character) != (upper ? UTF8PROC_CATEGORY_LU : UTF8PROC_CATEGORY_LL))
            return false;
        found = true;
    }
    return found;
}
