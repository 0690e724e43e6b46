/* Python's classes of characters and changes of case. They follow Unicode, never the locale. */
#pragma once

#include "text/template/strings/str.h"

bool letter_is_space(int32_t character);
bool letter_is_alphabetic(int32_t character);
bool letter_is_digit(int32_t character);
bool letter_is_alphanumeric(int32_t character);
bool letter_is_in_word(int32_t character);
bool letter_is_printable(int32_t character);

enum casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE_METHOD, /* a word is a run of letters that have case */
    CASING_TITLE_FILTER, /* a word follows white space, a hyphen or an opening bracket */
};

struct str letters_recase(struct sandbox *box, struct str s, enum casing casing);
/* Whether there are letters with case, and all of them have this one. */
bool letters_have_case(struct sandbox *box, struct str s, bool upper);
