/* Numbers to and from text, as Python spells them, whatever the host's locale. */
#pragma once

#include "text/template/strings/str.h"

struct numeral {
    char text[32];
};

struct numeral numeral_of_integer(int64_t integer);
/* The fewest digits that read back as `real`. */
struct numeral numeral_of_real(double real);
/* As printf's "%.*f", "%.*e" or "%.*g", by `style`. */
struct str numeral_to_precision(struct sandbox *box, double real, char style, int precision);

/* Returns the end of a run of digits, which may have single underscores between them. */
size_t numeral_digits_end(struct str s, size_t at, int base);

/* Both accept a sign, and return false unless all of `s` is a number. A base of 0 means 10, unless
 * a prefix such as 0x says otherwise. */
bool numeral_read_integer(struct sandbox *box, struct str s, int base, int64_t *integer);
bool numeral_read_real(struct sandbox *box, struct str s, double *real);

/* The base that a prefix at the start of `s` names, or 0. */
int numeral_prefix_base(struct str s);

/* Python's integers have no limit, so one that does not fit is refused and never wrapped. */
_Noreturn void numeral_overflow(struct sandbox *box);
